// Package page is the handler of package debug. Importing it registers nothing.
package page

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/fabricnet/fabricnet"
)

// Handler serves the page, or its JSON.
func Handler() http.Handler { return http.HandlerFunc(serve) }

type report struct {
	Metrics     fabricnet.Metrics
	Listeners   []fabricnet.ListenerStatus
	Connections []fabricnet.ConnStatus
}

func serve(w http.ResponseWriter, r *http.Request) {
	query := strings.TrimSpace(r.FormValue("q"))
	rep := report{fabricnet.ReadMetrics(), fabricnet.Listeners(), fabricnet.Connections()}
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
