package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarmClock sleeps to the microsecond. In an idle process time.Sleep takes a
// millisecond at least, which would turn random arrivals into bursts.
type alarmClock struct {
	*os.File
	fd int
}

func newAlarmClock() (alarmClock, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	return alarmClock{os.NewFile(uintptr(fd), "timer"), fd}, os.NewSyscallError("timerfd_create", err)
}

func (c alarmClock) sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(c.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expirations [8]byte
	_, err := c.Read(expirations[:])
	return err
}
