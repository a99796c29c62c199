// Package debug shows a process's fabricnet connections and counters over HTTP.
//
// As with net/http/pprof, importing it is enough:
//
//	import _ "github.com/fabricnet/fabricnet/debug"
//
// That adds /debug/fabricnet to [http.DefaultServeMux]. For another mux, or under
// GODEBUG=httpmuxgo121=1, register [Handler] yourself.
// The page names every peer, so serve it only to those who may know them.
package debug

import (
	"net/http"

	"github.com/fabricnet/fabricnet/internal/page"
)

// Without its method, the pattern would conflict with a program's own "GET /".
func init() { http.Handle("GET /debug/fabricnet", Handler()) }

// Handler returns a handler that serves a page at any path. It takes these parameters:
//
//   - format=json gives a JSON object instead. Its fields Metrics, Listeners and Connections have what
//     fabricnet's ReadMetrics, Listeners and Connections return. Durations are in nanoseconds.
//     The header "Accept: application/json" does the same.
//   - q=TEXT keeps the connections that have TEXT in an address, or as their provider, device or lane.
//
// The page shows the oldest 1,000 connections at most. The JSON has all.
func Handler() http.Handler { return page.Handler() }
