package fd

import "golang.org/x/sys/unix"

// CheckFree returns EMFILE or ENFILE unless n descriptors can be opened now.
func CheckFree(n int) error {
	for range n {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err == unix.EMFILE || err == unix.ENFILE { //nolint:errorlint // It is bare.
			return err
		}
		if err == nil {
			defer unix.Close(fd)
		}
	}
	return nil
}
