package provider

import (
	"os"
	"slices"
	"strings"
)

// Where the list of providers comes from when a program gives none.
const (
	ListEnv     = "FABRICNET_PROVIDERS"
	DefaultList = "shm,verbs,kernel"
)

// SplitList reads a comma-separated list of providers, ignoring spaces, letter
// case and repeats.
func SplitList(list string) []string {
	var names []string
	for name := range strings.SplitSeq(strings.ToLower(strings.Join(strings.Fields(list), "")), ",") {
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Select returns the names in force, given a program's own list, and whether
// they are that list.
func Select(given []string) (names []string, own bool) {
	if names := SplitList(strings.Join(given, ",")); len(names) > 0 {
		return names, true
	}
	if names := SplitList(os.Getenv(ListEnv)); len(names) > 0 {
		return names, false
	}
	return SplitList(DefaultList), false
}
