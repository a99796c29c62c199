package overlay

import (
	"bytes"
	_ "embed"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"
)

//go:embed net.go.txt
var netAddition string

// forwarded lists, by their receivers, the methods that only pass their call on.
var forwarded = map[string]string{
	"*conn":        "Close File LocalAddr Read RemoteAddr SetDeadline SetReadBuffer SetReadDeadline SetWriteBuffer SetWriteDeadline Write",
	"*TCPConn":     "CloseRead CloseWrite MultipathTCP SetKeepAlive SetKeepAliveConfig SetKeepAlivePeriod SetLinger SetNoDelay SyscallConn",
	"*TCPListener": "Addr Close File SetDeadline SyscallConn",
}

// newFields has the type of the field that each of these structs gets.
var newFields = map[string]string{"conn": "fabricnetConn", "TCPListener": "fabricnetListener"}

// A netChange is the change to package net, as it is worked out. It adds no line to a file, so stack traces stay right.
type netChange struct {
	fset *token.FileSet
	// replaced has the signatures of the functions in netAddition that have yet to be found.
	replaced map[string]string
	structs  int
}

// changeNet takes the files of package net, and returns those that change.
func changeNet(files map[string][]byte) (changed map[string][]byte, err error) {
	c := netChange{fset: token.NewFileSet(), replaced: map[string]string{}}
	addition, err := parser.ParseFile(c.fset, "", netAddition, 0)
	if err != nil {
		return nil, err
	}
	for _, decl := range addition.Decls {
		if f, ok := decl.(*ast.FuncDecl); ok && f.Name.IsExported() {
			c.replaced[nameOf(f)] = signatureOf(f.Type)
		}
	}
	changed = map[string][]byte{}
	for name, source := range files {
		result, err := c.changeFile(name, source)
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(result, source) {
			changed[name] = result
		}
	}
	if len(c.replaced) > 0 {
		return nil, fmt.Errorf("it lacks %s", strings.Join(slices.Sorted(maps.Keys(c.replaced)), ", "))
	}
	if c.structs != len(newFields) {
		return nil, fmt.Errorf("it lacks one of the structs %s", strings.Join(slices.Sorted(maps.Keys(newFields)), ", "))
	}
	return changed, nil
}

func (c *netChange) changeFile(name string, source []byte) (_ []byte, err error) {
	file, err := parser.ParseFile(c.fset, name, source, 0)
	if err != nil {
		return nil, err
	}
	insertions := map[int]string{}
	insert := func(at token.Pos, text string) { insertions[c.fset.PositionFor(at, false).Offset] = text }
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if err := c.changeFunc(node, insert); err != nil {
				return nil, err
			}
		case *ast.TypeSpec:
			if s, ok := node.Type.(*ast.StructType); ok && newFields[node.Name.Name] != "" {
				insert(s.Fields.Opening+1, "fabricnet "+newFields[node.Name.Name]+";")
				c.structs++
			}
		case *ast.CompositeLit:
			if node.Type != nil && newFields[types.ExprString(node.Type)] != "" && len(node.Elts) > 0 {
				if _, keyed := node.Elts[0].(*ast.KeyValueExpr); !keyed {
					insert(node.Lbrace+1, "nil, ")
				}
			}
		}
	}
	for _, at := range slices.Backward(slices.Sorted(maps.Keys(insertions))) {
		source = slices.Concat(source[:at], []byte(insertions[at]), source[at:])
	}
	return source, nil
}

func (c *netChange) changeFunc(f *ast.FuncDecl, insert func(token.Pos, string)) error {
	if want, ok := c.replaced[nameOf(f)]; ok {
		if got := signatureOf(f.Type); got != want {
			return fmt.Errorf("its %s is %s, and not %s", nameOf(f), got, want)
		}
		delete(c.replaced, nameOf(f))
		insert(f.Name.Pos(), "plain")
		return nil
	}
	methods, ours := forwarded[receiverOf(f)]
	if !ours || !f.Name.IsExported() {
		return nil
	}
	if !slices.Contains(strings.Fields(methods), f.Name.Name) || len(f.Recv.List[0].Names) == 0 {
		return fmt.Errorf("it has the method %s, which would find no socket", nameOf(f))
	}
	var args []string
	for _, field := range f.Type.Params.List {
		for _, name := range field.Names {
			args = append(args, name.Name)
		}
	}
	insert(f.Body.Lbrace+1, fmt.Sprintf("if %[1]s != nil && %[1]s.fabricnet != nil { return %[1]s.fabricnet.%[2]s(%[3]s) };",
		f.Recv.List[0].Names[0].Name, f.Name.Name, strings.Join(args, ", ")))
	return nil
}

func receiverOf(f *ast.FuncDecl) string {
	if f.Recv == nil {
		return ""
	}
	return types.ExprString(f.Recv.List[0].Type)
}

func nameOf(f *ast.FuncDecl) string {
	if f.Recv == nil {
		return f.Name.Name
	}
	return "(" + receiverOf(f) + ")." + f.Name.Name
}

// signatureOf leaves the names out.
func signatureOf(f *ast.FuncType) string {
	list := func(fields *ast.FieldList) string {
		var names []string
		for i := 0; fields != nil && i < len(fields.List); i++ {
			names = append(names, slices.Repeat([]string{types.ExprString(fields.List[i].Type)}, max(len(fields.List[i].Names), 1))...)
		}
		return "(" + strings.Join(names, ", ") + ")"
	}
	return "func" + list(f.Params) + " " + list(f.Results)
}
