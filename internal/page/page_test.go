package page

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func get(query string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/debug/fabricnet?"+query, nil))
	return w
}

func TestPageAndJSONShowLiveConnections(t *testing.T) {
	client, server := testenv.Pair(t)
	other, _ := testenv.Pair(t)
	_, err := client.Write(make([]byte, 2048))
	require.NoError(t, err)
	_, err = io.ReadFull(server, make([]byte, 2048))
	require.NoError(t, err)

	page := get("").Body.String()
	for _, want := range []string{client.LocalAddr().String(), other.LocalAddr().String(), ">2.0 KiB<", ">100.0%<", "4 open.", "</html>"} {
		assert.Contains(t, page, want)
	}

	var r report
	require.NoError(t, json.Unmarshal(get("format=JSON&q="+server.LocalAddr().String()).Body.Bytes(), &r))
	require.Len(t, r.Connections, 2)
	assert.Equal(t, testenv.Provider(), r.Connections[0].Info.Provider)
	assert.Equal(t, fabricnet.LaneFabric, r.Connections[0].Lane)
	assert.EqualValues(t, 2048, r.Connections[0].Stats.BytesRead+r.Connections[1].Stats.BytesRead)
	assert.EqualValues(t, 4, r.Metrics.Providers[testenv.Provider()].Connections)

	assert.Contains(t, get("format=json&q=nothing").Body.String(), `"Connections":[]`)
	assert.Equal(t, http.StatusBadRequest, get("format=xml").Code)
}

func TestPageAndJSONShowWhatAListenerHasSkipped(t *testing.T) {
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: fabricnet.Config{Providers: []string{"verbs", "kernel"}}})
	assert.Regexp(t, ln.Addr().String()+`</td><td class="text">kernel </td></tr>\s*<tr><td class="why" colspan="2">Not verbs: `, get("").Body.String())
	var r report
	require.NoError(t, json.Unmarshal(get("format=json").Body.Bytes(), &r))
	assert.Equal(t, []fabricnet.ListenerStatus{{Addr: ln.Addr().(*net.TCPAddr).AddrPort(), Info: ln.Info()}}, r.Listeners)
	require.NoError(t, ln.Close())
	assert.Contains(t, get("format=json").Body.String(), `"Listeners":[]`)
}

func render(t *testing.T, r report, query string) string {
	var b strings.Builder
	require.NoError(t, pageTemplate.Execute(&b, newPage(r, query)))
	return b.String()
}

func TestTextFromPeersStaysText(t *testing.T) {
	const evil = `"><script>alert(1)</script>`
	info := fabricnet.Info{Device: evil, Skipped: []fabricnet.Skip{{Provider: "shm", Reason: evil}}}
	page := render(t, report{Connections: []fabricnet.ConnStatus{{Info: info}}}, evil)
	assert.NotContains(t, page, "<script")
	assert.Contains(t, page, "Not shm: &#34;&gt;&lt;script&gt;")
}

func TestPageSaysThatItLeavesConnectionsOut(t *testing.T) {
	page := render(t, report{Connections: make([]fabricnet.ConnStatus, maxRows+1)}, "")
	assert.Equal(t, maxRows, strings.Count(page, ">dialed<"))
	assert.Contains(t, page, "1001 open. The oldest 1000 are shown")
}

func TestDurationsAreShort(t *testing.T) {
	for d, want := range map[time.Duration]string{0: "0s", 12345: "12.3µs", 1234567890: "1.23s", time.Hour + 1234567890: "1h0m1s"} {
		assert.Equal(t, want, duration(d))
	}
}
