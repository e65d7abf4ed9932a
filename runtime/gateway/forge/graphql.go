package forge

import (
	"errors"
	"fmt"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// maxTokens bounds a GraphQL document, and so its nesting. The largest of gh's have about 1,500.
const maxTokens = 10_000

type graphQLRequest struct {
	Query         string         `json:"query"`
	OperationName string         `json:"operationName,omitempty"`
	Variables     map[string]any `json:"variables,omitempty"`
}

func (s Scope) judgeGraphQL(r Request) error {
	body, err := parseBody[graphQLRequest](r.Request, "application/json", nil)
	if err != nil {
		return err
	}
	ids, err := s.checkDocument(body)
	if err != nil || len(ids) == 0 {
		return err
	}
	return s.confirm(ids, r.Ask)
}

// checkDocument returns the ids of the nodes that must belong to the repositories for a request to be allowed.
func (s Scope) checkDocument(r graphQLRequest) (ids []string, err error) {
	// Parsers differ on where a block string ends, and on whether a lone carriage return ends a comment.
	if strings.Contains(r.Query, `"""`) || strings.Contains(strings.ReplaceAll(r.Query, "\r\n", ""), "\r") {
		return nil, errors.New("its GraphQL has a block string or a lone carriage return; pass such text in a variable")
	}
	document, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: r.Query}, maxTokens)
	if err != nil {
		return nil, fmt.Errorf("its GraphQL is malformed, or has more than %d tokens", maxTokens)
	}
	if len(document.Operations) != 1 || document.Operations[0].Operation == ast.Subscription {
		return nil, errors.New("its GraphQL must have one query or one mutation")
	}
	operation := document.Operations[0]
	if repeats(document.Fragments, func(f *ast.FragmentDefinition) string { return f.Name }) ||
		repeats(operation.VariableDefinitions, func(v *ast.VariableDefinition) string { return v.Variable }) {
		return nil, errRepeated
	}
	w := &walk{scope: s, fragments: document.Fragments, operation: operation, variables: r.Variables, seen: map[visit]bool{}}
	err = w.selections(operation.SelectionSet, nil)
	return w.ids, err
}

var errRepeated = errors.New("its GraphQL has a name twice")

func repeats[T any](items []T, name func(T) string) bool {
	seen := map[string]bool{}
	for _, item := range items {
		seen[name(item)] = true
	}
	return len(seen) < len(items)
}

// walk is the check of one operation.
type walk struct {
	scope     Scope
	fragments ast.FragmentDefinitionList
	operation *ast.OperationDefinition
	variables map[string]any
	// seen keeps the work linear, however often fragments are spread.
	seen map[visit]bool
	ids  []string
	// values counts those that were looked at in arguments.
	values int
}

type visit struct {
	fragment string
	view     *view
}

// selections checks those of an object. The view is nil at the operation's root.
func (w *walk) selections(set ast.SelectionSet, v *view) (err error) {
	for _, selection := range set {
		switch s := selection.(type) {
		case *ast.Field:
			err = w.field(s, v)
		case *ast.InlineFragment:
			err = w.selections(s.SelectionSet, v)
		case *ast.FragmentSpread:
			err = w.spread(s.Name, v)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) spread(name string, v *view) error {
	if w.seen[visit{name, v}] {
		return nil
	}
	w.seen[visit{name, v}] = true
	fragment := w.fragments.ForName(name)
	if fragment == nil {
		return errors.New("its GraphQL spreads a fragment that it does not define")
	}
	return w.selections(fragment.SelectionSet, v)
}

func errField(f *ast.Field) error {
	return fmt.Errorf("the GraphQL field %.60s is not known to stay within a repository", f.Name)
}

func (w *walk) field(f *ast.Field, v *view) error {
	if v == nil {
		return w.rootField(f)
	}
	if next := v.objects[f.Name]; next != nil {
		return w.selections(f.SelectionSet, next)
	}
	if len(f.SelectionSet) > 0 || !v.hasScalar(f.Name) {
		return errField(f)
	}
	return nil
}

func (w *walk) rootField(f *ast.Field) error {
	if repeats(f.Arguments, func(a *ast.Argument) string { return a.Name }) {
		return errRepeated
	}
	arguments := map[string]any{}
	for _, a := range f.Arguments {
		value, err := w.value(a.Value)
		if err != nil {
			return err
		}
		arguments[a.Name] = value
	}
	text := func(name string) string {
		value, _ := arguments[name].(string)
		return value
	}
	var err error
	switch isMutation := w.operation.Operation == ast.Mutation; {
	case isMutation && mutations[f.Name], !isMutation && (f.Name == "node" || f.Name == "nodes"):
		err = w.needIDs(arguments)
	case isMutation:
		err = errField(f)
	case f.Name == "repository":
		if !w.scope.covers([]string{text("owner"), text("name")}) {
			err = ErrOutside
		}
	case f.Name == "search" && (text("type") == "ISSUE" || text("type") == "ISSUE_ADVANCED"):
		err = w.scope.judgeSearch(text("query"))
	default:
		return w.field(f, queries)
	}
	if err != nil {
		return err
	}
	return w.selections(f.SelectionSet, own)
}

// value returns an argument as JSON would have it, with its variables replaced. Scalars in the document become strings.
func (w *walk) value(v *ast.Value) (any, error) {
	switch v.Kind {
	case ast.NullValue:
		return nil, nil
	case ast.Variable:
		if value, given := w.variables[v.Raw]; given {
			return value, nil
		}
		if definition := w.operation.VariableDefinitions.ForName(v.Raw); definition != nil && definition.DefaultValue != nil {
			return w.value(definition.DefaultValue) // the parser allows no variable in it
		}
		return nil, nil
	case ast.ListValue, ast.ObjectValue:
		return w.children(v)
	default:
		return v.Raw, nil
	}
}

func (w *walk) children(v *ast.Value) (any, error) {
	list, object := []any{}, map[string]any{}
	for _, child := range v.Children {
		if w.values++; w.values > maxValues {
			return nil, errValues
		}
		value, err := w.value(child.Value)
		if err != nil {
			return nil, err
		}
		list, object[child.Name] = append(list, value), value
	}
	if v.Kind == ast.ListValue {
		return list, nil
	}
	if len(object) < len(list) {
		return nil, errRepeated
	}
	return object, nil
}
