package provider

import (
	"os"
	"sync"
)

// threadNamespace names the calling thread's network namespace, where there are such.
func threadNamespace() string {
	name, _ := os.Readlink("/proc/thread-self/ns/net") // Then all threads look alike.
	return name
}

// homeNamespace asks on a new goroutine, because a thread that enters another
// namespace is locked to its goroutine. Even the main thread may be such a one.
var homeNamespace = sync.OnceValue(func() string {
	name := make(chan string)
	go func() { name <- threadNamespace() }()
	return <-name
})

// ForeignNamespace names the calling thread's network namespace, unless it is that
// of the rest of the process. An address may then mean another host to this
// thread, so no other goroutine can connect in its place.
func ForeignNamespace() string {
	if name := threadNamespace(); name != homeNamespace() {
		return name
	}
	return ""
}
