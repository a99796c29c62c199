package metrics

import (
	"context"
	"errors"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// FailureCause names why a dial or a client has failed, as fabricnet.ProviderMetrics documents.
func FailureCause(err error) string {
	if refusal, ok := errors.AsType[wire.Refusal](err); ok {
		return refusalCause(wire.Kind(refusal))
	}
	if rejection, ok := errors.AsType[*wire.RejectedError](err); ok {
		return refusalCause(rejection.Kind)
	}
	switch {
	case provider.IsUnavailable(err):
		return "unavailable"
	case errors.Is(err, syscall.ENOMEM):
		return "memory"
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return "resources"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "refused"
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH):
		return "unreachable"
	case errors.Is(err, wire.ErrForeignAnswer):
		return "protocol"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case netutil.IsTimeout(err):
		return "timeout"
	}
	return "other"
}

func refusalCause(kind wire.Kind) string {
	switch kind {
	case wire.RefusedBacklog:
		return "backlog"
	case wire.RefusedMemory:
		return "memory"
	case wire.RefusedResources:
		return "resources"
	case wire.RefusedHostConns, wire.RefusedConns, wire.RefusedHostEndpoints, wire.RefusedEndpoints:
		return "limit"
	case wire.RefusedVersion, wire.RefusedMalformed:
		return "protocol"
	case wire.RefusedClosed:
		return "refused"
	case wire.RefusedPath:
		return "unavailable"
	}
	return "other"
}

// FailoverCause names why an endpoint has left its fabric, as fabricnet.ProviderMetrics documents.
func FailoverCause(err error) string {
	failed, _ := errors.AsType[*ofi.Error](err)
	switch {
	case errors.Is(err, ep.ErrSilentFabric):
		return "silence"
	case errors.Is(err, ep.ErrSilentPath):
		return "link"
	case errors.Is(err, ep.ErrPeerLostFabric):
		return "peer"
	case failed != nil && failed.Call == "fi_cq_read":
		return "queue"
	}
	return "adapter"
}

// Exit is the cause of a reset that is no fault: the peer's process has ended.
const Exit = "exit"

// ResetCause names why a connection has broken.
func ResetCause(err error) string {
	if _, ok := errors.AsType[*wire.ProtocolError](err); ok {
		return "protocol"
	}
	if _, ok := errors.AsType[*ep.FabricError](err); ok {
		return "fabric"
	}
	if errors.Is(err, syscall.ETIMEDOUT) {
		return "timeout"
	}
	if errors.Is(err, ep.ErrLeft) || errors.Is(err, ep.ErrExited) {
		return Exit
	}
	return "peer"
}
