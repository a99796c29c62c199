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
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/fabricnet/fabricnet"
)

// Without its method, the pattern would conflict with a program's own "GET /".
func init() { http.Handle("GET /debug/fabricnet", Handler()) }

// Handler returns a handler that serves a page at any path. It takes these parameters:
//
//   - format=json gives a JSON object instead. Its field Metrics is a [fabricnet.Metrics],
//     and Connections a list of [fabricnet.ConnStatus]. Durations are in nanoseconds.
//     The header "Accept: application/json" does the same.
//   - q=TEXT keeps the connections that have TEXT in an address, or as their provider, device or lane.
//
// The page shows the oldest 1,000 connections at most. The JSON has all.
func Handler() http.Handler { return http.HandlerFunc(serve) }

type report struct {
	Metrics     fabricnet.Metrics
	Connections []fabricnet.ConnStatus
}

func serve(w http.ResponseWriter, r *http.Request) {
	query := strings.TrimSpace(r.FormValue("q"))
	rep := report{fabricnet.ReadMetrics(), fabricnet.Connections()}
	rep.Connections = slices.DeleteFunc(rep.Connections, func(c fabricnet.ConnStatus) bool { return !matches(c, query) })

	format := "html"
	if strings.HasPrefix(r.Header.Get("Accept"), "application/json") {
		format = "json"
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	// Writing fails only if the client has gone.
	switch strings.ToLower(cmp.Or(strings.TrimSpace(r.FormValue("format")), format)) {
	case "json":
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(rep)
	case "html":
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
		_ = pageTemplate.Execute(w, newPage(rep, query))
	default:
		http.Error(w, "unknown format: choose html or json", http.StatusBadRequest)
	}
}

func matches(c fabricnet.ConnStatus, query string) bool {
	query = strings.ToLower(query)
	return strings.Contains(c.Local.String(), query) || strings.Contains(c.Remote.String(), query) ||
		query == c.Info.Provider || query == string(c.Lane) || strings.EqualFold(query, c.Info.Device)
}
