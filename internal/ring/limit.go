package ring

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
)

const (
	limitEnv     = "FABRICNET_MEMORY"
	defaultLimit = 1 << 30
)

// limitFromEnv returns the limit that the environment sets, or else the default.
func limitFromEnv() (int64, error) {
	text := os.Getenv(limitEnv)
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "":
		return defaultLimit, nil
	case "unlimited", "infinity", "max", "off": // These are the words of ulimit, systemd, cgroups and GOMEMLIMIT.
		return math.MaxInt64, nil
	}
	limit, ok := ParseSize(text)
	if !ok {
		return defaultLimit, fmt.Errorf("%s=%q is not a size: write it as 268435456, 256MiB, 1.5GiB or unlimited", limitEnv, text)
	}
	return limit, nil
}

// CheckLimit returns an error if the limit comes from a variable that makes no
// sense. No memory can be registered then.
func CheckLimit() error {
	l := budget()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.limitErr
}

// ParseSize reads a number of bytes with an optional unit, such as 4096, 64k,
// 1.5 GiB or 1e9. K, KB, Ki and KiB all mean 1024, and so on up to P.
func ParseSize(text string) (bytes int64, ok bool) {
	text = strings.ToUpper(strings.TrimSpace(text))
	number := strings.TrimRight(text, "KMGTPIB ")
	unit, ok := parseUnit(strings.TrimSpace(text[len(number):]))
	if !ok {
		return 0, false
	}
	if n, err := strconv.ParseInt(number, 10, 64); err == nil { // A float would round a large one.
		return n * unit, 0 <= n && n <= math.MaxInt64/unit
	}
	if strings.Trim(number, "0123456789.E+") != "" { // ParseFloat takes signs, NaN and hexadecimal too.
		return 0, false
	}
	n, err := strconv.ParseFloat(number, 64)
	size := n * float64(unit)
	if err != nil || size >= math.MaxInt64 || unit == 1 && size != math.Trunc(size) {
		return 0, false
	}
	return int64(size), true
}

// parseUnit returns the bytes in a unit, which is in upper case.
func parseUnit(name string) (bytes int64, ok bool) {
	name = strings.TrimSuffix(name, "B")
	if name == "" {
		return 1, true
	}
	for i, prefix := range []string{"K", "M", "G", "T", "P"} {
		if name == prefix || name == prefix+"I" {
			return 1 << (10 * (i + 1)), true
		}
	}
	return 0, false
}
