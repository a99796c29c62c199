package budget

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSizesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "4096": 4096, "7B": 7, "64k": 64 << 10, " 256 MiB ": 256 << 20, "1Gi": 1 << 30, "2GB": 2 << 30, "1PiB": 1 << 50,
		"1.5GiB": 3 << 29, ".5m": 1 << 19, "0.1K": 102, "1e9": 1e9, "1.073741824e+09": 1 << 30, "9223372036854775807": math.MaxInt64,
	} {
		got, ok := parseSize(text)
		assert.True(t, ok, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{
		"", "lots", "4Gigs", "MiB", "1 BB", "1iB", "-1", "-1.5G", "1.5", "1,5G", "1.2.3M", "1 5M", "NaN", "inf", "0x1p4",
		"9999999999T", "9999999999.5T", "9223372036854775808", "1e999",
	} {
		_, ok := parseSize(text)
		assert.False(t, ok, text)
	}
}

func TestLimitCanBeLiftedOrLeftAlone(t *testing.T) {
	for text, want := range map[string]int64{
		"": defaultLimit(usableMemory()), " ": defaultLimit(usableMemory()), "1.5GiB": 3 << 29,
		"unlimited": math.MaxInt64, " Infinity": math.MaxInt64, "max": math.MaxInt64, "off": math.MaxInt64,
	} {
		t.Setenv(limitEnv, text)
		got, err := limitFromEnv()
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
}

func TestDefaultLimitGrowsWithTheHost(t *testing.T) {
	for memory, want := range map[int64]int64{0: 1 << 30, 16 << 30: 1 << 30, 512 << 30: 32 << 30} {
		assert.Equal(t, want, defaultLimit(memory))
	}
}
