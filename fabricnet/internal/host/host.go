// Package host holds what the command asks of the operating system.
package host

// Unlimited is what LockedMemory returns where there is no limit.
const Unlimited = -1
