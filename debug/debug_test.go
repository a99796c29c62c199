package debug

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Each of these would panic if the page's pattern conflicted with it.
func init() {
	for _, pattern := range []string{"/", "GET /", "POST /", "GET /debug/"} {
		http.Handle(pattern, http.NotFoundHandler())
	}
}

func TestImportAddsThePage(t *testing.T) {
	w := httptest.NewRecorder()
	http.DefaultServeMux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/debug/fabricnet", nil))
	assert.Contains(t, w.Body.String(), "<h2>Connections</h2>")
}
