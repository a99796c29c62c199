package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

// quotaLoad is about the most that a server on TCP can take without being throttled, in percent of its capacity.
const quotaLoad = 15

var throttledPeriods = bench.Unit{
	Name: "throttled/s", Paced: true, NoRatio: true,
	Value:  func(s bench.Sample, _ int) float64 { return float64(s.Detail.(int)) / s.Elapsed.Seconds() },
	Format: func(v float64) string { return fmt.Sprintf("%.1f stalls/s", v) },
}

// underQuota gives a workload's server half a core, as a container's limit would.
func underQuota(w bench.Workload) bench.Workload {
	var group cgroup
	client := w.Client
	w.Name, w.About, w.Unit = "quota", w.About+", a server with half a core", throttledPeriods
	w.SetUp = func(_ context.Context, end bench.End) (undo func() error, err error) {
		if !end.Server {
			return nothingToUndo, nil
		}
		if group, err = enterHalfCore(); err != nil {
			return nil, bench.Shortfall(fmt.Sprintf("the server must be allowed to make a cgroup with a CPU quota (%v)", err))
		}
		return group.leave, nil
	}
	w.Answer = func() (any, error) { return group.throttled() }
	w.Client = func(s *bench.Session) (bench.Sample, error) {
		var periods int
		sample, err := client(s)
		if err == nil {
			err = s.Ask(&periods)
		}
		sample.Detail = periods
		return sample, err
	}
	return w
}

// A cgroup is one that this process has made and entered.
type cgroup struct{ dir, home string }

func enterHalfCore() (g cgroup, err error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return g, err
	}
	name, file, quota := "fabricnet-bench-"+strconv.Itoa(os.Getpid()), "cpu.cfs_quota_us", "50000"
	if v1 := regexp.MustCompile(`(?m)^\d+:(?:\w+,)*cpu(?:,\w+)*:(.*)$`).FindSubmatch(own); v1 != nil {
		g.home = filepath.Join("/sys/fs/cgroup/cpu", string(v1[1]))
		g.dir = filepath.Join(g.home, name)
	} else if v2 := regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(own); v2 != nil {
		// A group that has processes can have no controllers below it, so the new one lies beside it.
		g.home = filepath.Join("/sys/fs/cgroup", string(v2[1]))
		g.dir, file = filepath.Join("/sys/fs/cgroup", filepath.Dir(string(v2[1])), name), "cpu.max"
	}
	if err := os.Mkdir(g.dir, 0o700); err != nil {
		return g, err
	}
	if err = os.WriteFile(filepath.Join(g.dir, file), []byte(quota), 0); err == nil {
		err = join(g.dir)
	}
	if err != nil {
		_ = os.Remove(g.dir) // The error that matters is the first.
	}
	return g, err
}

func join(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(os.Getpid())), 0)
}

func (g cgroup) leave() error { return errors.Join(join(g.home), os.Remove(g.dir)) }

// throttled returns the periods in which the group has used up its quota.
func (g cgroup) throttled() (int, error) {
	stat, err := os.ReadFile(filepath.Join(g.dir, "cpu.stat"))
	count := regexp.MustCompile(`nr_throttled (\d+)`).FindSubmatch(stat)
	if count == nil {
		return 0, errors.Join(errors.New("the cgroup does not count throttled periods"), err)
	}
	return strconv.Atoi(string(count[1]))
}
