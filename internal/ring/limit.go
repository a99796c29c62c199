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
	if text == "" {
		return defaultLimit, nil
	}
	limit, ok := parseSize(text)
	if !ok {
		return defaultLimit, fmt.Errorf("%s=%q is not a size: write it as 268435456, 256MiB or 1GiB", limitEnv, text)
	}
	return limit, nil
}

// parseSize reads a whole number with an optional unit. K, KB and KiB all
// mean 1024, and so on.
func parseSize(text string) (int64, bool) {
	text = strings.ToUpper(strings.TrimSpace(text))
	digits := strings.TrimRight(text, "KMGTIB ")
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || n < 0 {
		return 0, false
	}
	unit := strings.TrimSpace(text[len(digits):])
	if unit == "" || unit == "B" {
		return n, true
	}
	for i, prefix := range []string{"K", "M", "G", "T"} {
		if shift := 10 * (i + 1); unit == prefix || unit == prefix+"B" || unit == prefix+"I" || unit == prefix+"IB" {
			return n << shift, n <= math.MaxInt64>>shift
		}
	}
	return 0, false
}
