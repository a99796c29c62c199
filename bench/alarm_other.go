//go:build !linux

package main

import "time"

type alarmClock struct{}

func newAlarmClock() (alarmClock, error) { return alarmClock{}, nil }

func (alarmClock) Close() error { return nil }

func (alarmClock) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}
