package tomlfile

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// Bounds on a file's shape, far above what any schema has room for.
const (
	maxKeyDepth = 16
	maxKeys     = 4096
)

// keyLines returns the first line on which each dotted key appears. It stops
// quietly at a syntax error, which decoding reports.
func keyLines(text []byte) (map[string]int, error) {
	var (
		parser       unstable.Parser
		table        []string
		lines        = map[string]int{}
		line, offset = 1, uint32(0)
	)
	parser.Reset(text)
	for count := 0; parser.NextExpression(); count++ {
		if count == maxKeys {
			return nil, fmt.Errorf("more than %d keys", maxKeys)
		}
		expression := parser.Expression()
		var path []string
		if expression.Kind == unstable.KeyValue {
			path = slices.Clone(table)
		}
		for parts := expression.Key(); parts.Next(); {
			part := parts.Node()
			line += bytes.Count(text[offset:part.Raw.Offset], []byte("\n"))
			offset = part.Raw.Offset
			if path = append(path, string(part.Data)); len(path) > maxKeyDepth {
				return nil, fmt.Errorf("the key on line %d is nested more than %d deep", line, maxKeyDepth)
			}
			if key := strings.Join(path, "."); lines[key] == 0 {
				lines[key] = line
			}
		}
		if expression.Kind != unstable.KeyValue {
			table = path
		}
	}
	return lines, nil
}
