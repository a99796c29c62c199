package overlay

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestArgumentsAreTakenApartAsTheGoCommandDoes(t *testing.T) {
	for _, c := range []struct {
		verb                    string
		args, packages, selects []string
	}{
		{"build", []string{"-o", "out", "-race", "--tags", "a,b", "./x", "./y"}, []string{"./x", "./y"}, []string{"-race", "--tags", "a,b"}},
		{"run", []string{"-mod=vendor", "./x", "-tags", "mine"}, []string{"./x"}, []string{"-mod=vendor"}},
		{"run", []string{"a.go", "b.go", "argument", "c.go"}, []string{"a.go", "b.go"}, nil},
		{"test", []string{"./...", "-test.run", "X", "-v", "-args", "-race", "word"}, []string{"./..."}, nil},
	} {
		v, err := parseArgs(c.verb, c.args)
		require.NoError(t, err)
		assert.Equal(t, invocation{verb: c.verb, rest: c.args, selects: c.selects, packages: c.packages}, v)
	}
}

func TestPackageNetThatDiffersIsRefused(t *testing.T) {
	b := build{}
	files, _, err := b.readNet(t.Context())
	require.NoError(t, err)
	changed, err := changeNet(files)
	require.NoError(t, err)
	for name, text := range changed {
		assert.Equal(t, bytes.Count(files[name], []byte("\n")), bytes.Count(text, []byte("\n")), "the lines of %s", name)
	}
	for why, edit := range map[string][2]string{
		"it has the method (*TCPConn).SetCork":     {"func (c *TCPConn) SetLinger(", "func (c *TCPConn) SetCork("},
		"it lacks ListenTCP":                       {"func ListenTCP(", "func listenTCP("},
		"its FileListener is func(int, *os.File) ": {"func FileListener(", "func FileListener(_ int, "},
		"it lacks one of the structs":              {"type conn struct", "type socket struct"},
	} {
		edited := map[string][]byte{}
		for name, text := range files {
			edited[name] = bytes.ReplaceAll(text, []byte(edit[0]), []byte(edit[1]))
		}
		_, err := changeNet(edited)
		assert.ErrorContains(t, err, why)
	}
}
