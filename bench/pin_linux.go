package main

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// pin moves the process to the first core that it may use. A child has its
// parent's set of cores, and so picks the same one.
func pin() (unpin func() error, err error) {
	var all, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	cpu := 0
	for !all.IsSet(cpu) {
		cpu++
	}
	one.Set(cpu)
	return func() error { return setAffinity(&all) }, setAffinity(&one)
}

// setAffinity goes over the threads until it finds no new one, since a thread
// that has not been moved yet may start another.
func setAffinity(set *unix.CPUSet) error {
	moved := make(map[int]bool)
	for known := -1; known != len(moved); {
		known = len(moved)
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			tid, err := strconv.Atoi(thread.Name())
			if err != nil || moved[tid] {
				continue
			}
			if err := unix.SchedSetaffinity(tid, set); err != nil && !errors.Is(err, unix.ESRCH) {
				return os.NewSyscallError("sched_setaffinity", err)
			}
			moved[tid] = true
		}
	}
	return nil
}
