package credentials

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"
)

// restored is a guest's text with the real values put back.
type restored struct {
	text string
	// starts are the offsets of those values in it, and lost the hidden values that it lacks.
	starts map[int]bool
	lost   []secret
}

// insertion replaces a range of the guest's text with a real value.
type insertion struct {
	start, end int
	secret     secret
	// quote is put around the value.
	quote string
}

// maxGrowth bounds how often a guest can have the values copied.
const maxGrowth = 2 * maxStore

var errUnplaced = errors.New("its placeholders are not where the real values can go back")

// restore puts a value back only where a scan of the result finds exactly that value, under the same name
// and for the same server. So whatever the guest writes around a placeholder, the value is hidden again.
func (v View) restore(edited string) (restored, error) {
	wanted := slices.Concat(v.placeholdersIn(edited), v.blanksIn(edited))
	slices.SortStableFunc(wanted, func(a, b insertion) int { return cmp.Compare(a.start, b.start) })
	_, placed := v.insert(edited, wanted)
	r, confirmed := v.insert(edited, placed)
	if len(confirmed) != len(placed) {
		return restored{}, errUnplaced
	}
	kept := map[[2]string]bool{}
	for _, in := range placed {
		kept[[2]string{in.secret.name, in.secret.value}] = true
	}
	r.lost = slices.DeleteFunc(slices.Clone(v.hidden), func(s secret) bool { return kept[[2]string{s.name, s.value}] })
	return r, nil
}

// insert makes the insertions, and returns those that are hidden in the result.
func (v View) insert(edited string, all []insertion) (r restored, placed []insertion) {
	var text strings.Builder
	byStart, done := map[int]insertion{}, 0
	for _, in := range all {
		if in.start >= done && text.Len() < maxGrowth {
			text.WriteString(edited[done:in.start] + in.quote)
			byStart[text.Len()], done = in, in.end
			text.WriteString(in.secret.value + in.quote)
		}
	}
	r = restored{text: text.String() + edited[done:], starts: map[int]bool{}}
	if len(all) == 0 {
		return r, nil
	}
	for _, found := range scan(v.rule.Format, r.text) {
		in, ok := byStart[found.start]
		if s := in.secret; ok && found.end-found.start == len(s.value) && found.server == s.server && (found.name == s.name || s.isRenamedTo(found)) {
			placed, r.starts[found.start] = append(placed, in), true
		}
	}
	return r, placed
}

// isRenamedTo reports whether a span is the same URL of a git remote that has been renamed.
func (s secret) isRenamedTo(other span) bool {
	return s.blank && s.server != "" && s.context == other.context && lastPart(s.name) == lastPart(other.name)
}

var needsNoQuotes = lazy.Regexp(`^[\w+/=.:@-]*$`)

// maxRestored bounds the search for placeholders, which takes a pass over the text for each. Further values count as lost.
const maxRestored = 2000

func (v View) placeholdersIn(edited string) (found []insertion) {
	for _, s := range v.hidden[:min(len(v.hidden), maxRestored)] {
		for at := 0; !s.blank; {
			i := strings.Index(edited[at:], s.placeholder)
			if i < 0 {
				break
			}
			in := insertion{start: at + i, end: at + i + len(s.placeholder), secret: s}
			at = in.end
			// A program that rewrites the file chooses quotes that suit the placeholder. The value needs its own.
			if s.quote != "" && !needsNoQuotes().MatchString(s.value) {
				if in.quote = s.quote; in.start > 0 && at < len(edited) && edited[in.start-1] == edited[at] && strings.IndexByte("\"'`", edited[at]) >= 0 {
					in.start, in.end = in.start-1, in.end+1
				}
			}
			found = append(found, in)
		}
	}
	return found
}

// blanksIn gives each value that was left out one empty place, the closest match first.
func (v View) blanksIn(edited string) (found []insertion) {
	waiting := slices.DeleteFunc(slices.Clone(v.hidden[:min(len(v.hidden), maxRestored)]), func(s secret) bool { return !s.blank })
	if len(waiting) == 0 {
		return nil
	}
	places := slices.DeleteFunc(scan(v.rule.Format, edited), func(place span) bool { return !place.blank || place.start != place.end })
	for _, matches := range []func(secret, span) bool{
		func(s secret, place span) bool { return s.name == place.name && s.context == place.context },
		secret.isRenamedTo,
		func(s secret, place span) bool { return s.name == place.name && v.rule.Format != GitLog },
	} {
		waiting = slices.DeleteFunc(waiting, func(s secret) bool {
			i := slices.IndexFunc(places, func(place span) bool { return place.server == s.server && matches(s, place) })
			if i >= 0 {
				found = append(found, insertion{start: places[i].start, end: places[i].end, secret: s})
				places = slices.Delete(places, i, i+1)
			}
			return i >= 0
		})
	}
	return found
}

// Review is a held change to a file that may have credentials, as its reviewer gets it.
type Review struct {
	// Before is the host's text without the values that the guest's lacks. Applied is the guest's text with the real values.
	Before, Applied string
	// Lost names the credentials that the host would no longer have.
	Lost []string
}

// NewReview takes the host's text and the guest's, which is empty for a file that it has removed.
func NewReview(rule Rule, onHost, edited string) (Review, error) {
	if rule.IsZero() {
		return Review{Before: onHost, Applied: edited}, nil
	}
	// Another variable can have the same value, as a database's name and password often do.
	v := newView(rule, onHost, func(s secret) bool {
		return strings.Contains(edited, s.value) && (s.blank || !strings.Contains(edited, s.placeholder))
	})
	if v.Denied != "" && onHost != edited {
		return Review{Applied: edited, Lost: []string{"the whole file"}}, nil
	}
	r, err := v.restore(edited)
	return Review{Before: v.Text, Applied: r.text, Lost: namesOf(r.lost)}, err
}
