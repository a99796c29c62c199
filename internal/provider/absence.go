package provider

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/rdmaport"
)

// absent says why the provider is missing, and which ones are not.
func (p *Provider) absent(lib ofi.Library) error {
	if p.presence.others == "" {
		var present []string
		for _, other := range table {
			if other.SharedMemory || !lib.Version().Before(other.Since) && len(lib.Devices(other.Spec)) > 0 {
				present = append(present, other.Name)
			}
		}
		p.presence.others = strings.Join(append(present, "kernel"), ", ")
	}
	return fmt.Errorf("not available in libfabric %v on this host: %s (present: %s)", lib.Version(), p.obstacle(lib), p.presence.others)
}

// obstacle finds the cause of a provider's absence, of which libfabric says nothing.
func (p *Provider) obstacle(lib ofi.Library) string {
	if filter := os.Getenv("FI_PROVIDER"); hides(filter, p.Spec.Provider) {
		return fmt.Sprintf("FI_PROVIDER=%s hides it, so unset that", filter)
	}
	switch {
	case p.OnVerbs:
		return verbsObstacle()
	case p.HasDevices: // libfabric forgets such a provider if it finds no device.
		return p.Needs + ", and a libfabric built with it"
	}
	for layer := range strings.SplitSeq(p.Spec.Provider, ";") {
		if !lib.Has(layer) {
			return fmt.Sprintf("this libfabric was built without %s, so install one that has it", layer)
		}
	}
	return p.Needs
}

func verbsObstacle() string {
	if obstacle := rdmaport.ThisHost().Obstacle(""); obstacle != "" {
		return obstacle
	}
	// libfabric opens a queue on each device to see whether that works.
	if limit := (budget.ProcessLocks{}).Limit(); limit < leastLocked {
		return fmt.Sprintf(`the locked-memory limit of %d bytes has no room for a queue, so raise "ulimit -l"`, limit)
	}
	if drivers, _ := filepath.Glob("/etc/libibverbs.d/*.driver"); len(drivers) == 0 {
		return "libibverbs has no drivers, so install the package ibverbs-providers or libibverbs"
	}
	return "the kernel's side of the device is ready, but libfabric does not list it: " +
		"restart this process if the device has come up since it started, or else see FI_LOG_LEVEL=info"
}

// leastLocked is more than the queues that verbs opens as it starts.
const leastLocked = 256 << 10

// hides reports whether libfabric's filter, a list of names or "^" and a
// list of names to leave out, rules out the provider.
func hides(filter, provider string) bool {
	if filter == "" {
		return false
	}
	list, negated := strings.CutPrefix(strings.ToLower(filter), "^")
	core, _, _ := strings.Cut(provider, ";")
	return slices.Contains(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' }), core) == negated
}
