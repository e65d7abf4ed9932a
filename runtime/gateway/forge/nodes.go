package forge

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Bounds on one GraphQL request. GitHub looks up at most 100 nodes at once.
const (
	maxIDs    = 100
	maxValues = 20_000
)

var errValues = fmt.Errorf("its GraphQL arguments have more than %d values or %d ids", maxValues, maxIDs)

// needIDs adds the node ids in a field's arguments to those to confirm, and fails if there is none.
func (w *walk) needIDs(arguments map[string]any) error {
	before := len(w.ids)
	if err := w.collectIDs(arguments, false); err != nil {
		return err
	}
	if len(w.ids) == before {
		return errors.New("its GraphQL names no node of a repository")
	}
	return nil
}

// namesNode goes by GitHub's convention for the fields of inputs.
func namesNode(field string) bool {
	field = strings.TrimSuffix(field, "s")
	return field == "id" || field == "inReplyTo" || strings.HasSuffix(field, "Id")
}

func (w *walk) collectIDs(value any, isID bool) (err error) {
	if w.values++; w.values > maxValues || len(w.ids) >= maxIDs {
		return errValues
	}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for field, inner := range value {
			if err = w.collectIDs(inner, isID || namesNode(field) && !notRepositoryIDs[field]); err != nil {
				break
			}
		}
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			err = w.collectIDs(value[i], isID)
		}
	default:
		if isID {
			w.ids = append(w.ids, fmt.Sprint(value))
		}
	}
	return err
}

// ownersQuery asks which repository each node belongs to. RepositoryNode covers issues, pull requests, reviews and their comments.
const ownersQuery = `query AgentvmOwners($ids: [ID!]!) { nodes(ids: $ids) {
	... on Repository { nameWithOwner }
	... on RepositoryNode { repository { nameWithOwner } }
	... on Label { repository { nameWithOwner } }
	... on Milestone { repository { nameWithOwner } }
	... on PullRequestReviewThread { repository { nameWithOwner } }
} }`

// confirm asks the server whether every node belongs to one of the repositories.
// It caches nothing, since an issue can be moved to another repository.
func (s Scope) confirm(ids []string, ask func([]byte) ([]byte, error)) error {
	slices.Sort(ids)
	ids = slices.Compact(ids)
	question, err := json.Marshal(graphQLRequest{Query: ownersQuery, Variables: map[string]any{"ids": ids}})
	if err != nil {
		return err
	}
	text, err := ask(question)
	if err != nil {
		return fmt.Errorf("the server did not say which repository this request is for: %w", err)
	}
	var answer struct {
		Data struct {
			Nodes []struct {
				NameWithOwner string
				Repository    struct{ NameWithOwner string }
			}
		}
	}
	if json.Unmarshal(text, &answer) != nil || len(answer.Data.Nodes) != len(ids) {
		return errors.New("the server did not say which repository this request is for")
	}
	for _, node := range answer.Data.Nodes {
		if !s.covers(strings.Split(node.NameWithOwner+node.Repository.NameWithOwner, "/")) {
			return ErrOutside
		}
	}
	return nil
}
