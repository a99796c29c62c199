package unmodified

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// cpu returns the time that the servers and this process have used.
func (s *service) cpu() (total time.Duration) {
	for _, pid := range append(slices.Clone(s.pids), os.Getpid()) {
		var clock unix.Timespec
		require.NoError(s.t, unix.ClockGettime(int32(^pid<<3|2), &clock)) // That is how Linux names a process's clock.
		total += time.Duration(clock.Nano())
	}
	return total
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkAgainstThePlainBuild takes turns between the two builds, and reports the median ratios of speed and of CPU time.
func BenchmarkAgainstThePlainBuild(b *testing.B) {
	const trials, calls, size = 9, 3200, 256
	for _, p := range programs {
		for _, callers := range []int{1, 32} {
			b.Run(fmt.Sprintf("%s-%d", p.name, callers), func(b *testing.B) {
				trial := func(build string) func() (took, cpu float64) {
					s, do := run(b, p.start, build)
					return func() (took, cpu float64) {
						began, used := time.Now(), s.cpu()
						load(b, do, callers, calls/callers, size)
						return time.Since(began).Seconds(), (s.cpu() - used).Seconds()
					}
				}
				plain, fabric := trial("plain"), trial("fabric")
				var speeds, costs []float64
				for range trials {
					plainTook, plainCPU := plain()
					took, cpu := fabric()
					speeds, costs = append(speeds, plainTook/took), append(costs, cpu/plainCPU)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(median(speeds), "speed")
				b.ReportMetric(median(costs), "CPU")
			})
		}
	}
}
