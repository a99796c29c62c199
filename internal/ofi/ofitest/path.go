package ofitest

import "github.com/fabricnet/fabricnet/internal/ofi"

// A Path leads to an endpoint that has been connected already.
type Path struct {
	ofi.Path
	Endpoint ofi.Endpoint
}

// Open implements [ofi.Domain] for a [Path].
func (*Domain) Open(p ofi.Path) (ofi.Endpoint, error) { return p.(Path).Endpoint, nil }
