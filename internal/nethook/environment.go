//go:build linux

package nethook

import (
	"context"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/page"
)

// These variables stand in for the lines that an unmodified program does not have.
const pageEnv, logEnv = "FABRICNET_DEBUG", "FABRICNET_LOG"

// logger returns nil unless the environment names a level.
var logger = sync.OnceValue(func() *slog.Logger {
	name := strings.TrimSpace(os.Getenv(logEnv))
	if name == "" {
		return nil
	}
	var level slog.Level
	if err := level.UnmarshalText([]byte(name)); err != nil {
		log.Printf("fabricnet: no log: %s is %q: set it to debug, info, warn or error", logEnv, name)
		return nil
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
})

// ServePage serves the debug page on the address that the environment names, if any. A port alone means loopback.
func ServePage() {
	address := strings.TrimSpace(os.Getenv(pageEnv))
	if address == "" {
		return
	}
	if !strings.Contains(address, ":") {
		address = "localhost:" + address
	}
	ln, err := new(net.ListenConfig).Listen(netutil.Plain(context.Background()), "tcp", address)
	if err != nil { // The program must run all the same, as must a child that has inherited the variable.
		log.Printf("fabricnet: no debug page: %v: set %s to a free address, such as localhost:6060", err, pageEnv)
		return
	}
	go (&http.Server{Handler: page.Handler(), ReadHeaderTimeout: time.Minute}).Serve(ln) //nolint:errcheck // Nothing closes the listener.
}
