package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// startIsolated starts cmd in a new network namespace. The new PID namespace
// ends whatever cmd starts along with it.
func startIsolated(cmd *exec.Cmd) error {
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	cmd.SysProcAttr = attr
	return cmd.Start()
}

// runPingPong runs both sides of fi_pingpong with args over loopback, and prints
// the client's output. The function refuses to run outside a fresh network namespace.
func runPingPong(ctx context.Context, args []string) error {
	const port = 7471 // Every port is free here.
	if err := raiseLoopback(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := exec.CommandContext(ctx, pingPongTool, slices.Concat(args, []string{"-B", strconv.Itoa(port)})...)
	server.Stderr = os.Stderr
	if err := server.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- server.Wait() }()

	// The server announces nothing, and would take a probe for its client.
	for {
		sockets, err := os.ReadFile("/proc/net/tcp")
		if err != nil {
			return err
		}
		if strings.Contains(string(sockets), fmt.Sprintf(":%04X 00000000:0000 0A", port)) {
			break
		}
		select {
		case err := <-exited:
			return errors.Join(errors.New("the server exited"), err)
		case <-time.After(5 * time.Millisecond):
		}
	}
	client := exec.CommandContext(ctx, pingPongTool, slices.Concat(args, []string{"-P", strconv.Itoa(port), "127.0.0.1"})...)
	client.Stdout, client.Stderr = os.Stdout, os.Stderr
	if err := client.Run(); err != nil {
		return err
	}
	return <-exited
}

func raiseLoopback() error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(links, func(link net.Interface) bool { return link.Flags&net.FlagUp != 0 }) {
		return errors.New("not in a fresh network namespace: only the roundtrip workload starts this process")
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	req, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("bring up lo", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req))
}
