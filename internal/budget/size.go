package budget

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// parseSize reads a number of bytes with an optional unit, such as 4096, 64k,
// 1.5 GiB or 1e9. K, KB, Ki and KiB all mean 1024, and so on up to P.
func parseSize(text string) (bytes int64, ok bool) {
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

// FormatSize gives a number of bytes in the largest unit that divides it.
func FormatSize(n int64) string {
	switch {
	case n >= 1<<20 && n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	case n >= 1<<10 && n%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", n>>10)
	}
	return fmt.Sprintf("%d bytes", n)
}
