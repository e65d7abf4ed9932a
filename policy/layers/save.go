package layers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/policy/listedit"
)

// Draft is the project's nearest policy file with egress rules added.
type Draft struct {
	Path string

	stack         *Stack
	key           *policy.Key
	values        []string
	before, after []byte
}

// Draft adds rules or groups to egress_allow or egress_deny, and takes the same ones out of
// the other. It writes nothing.
func (s *Stack) Draft(key *policy.Key, values []string) (*Draft, error) {
	d := &Draft{stack: s, key: key, values: values}
	for _, path := range slices.DeleteFunc(slices.Clone(s.projectFiles), isEnvFile) {
		d.Path = path
	}
	var err error
	if d.Path == "" {
		var first Starter
		first, err = NewStarter(s.Checkout, "")
		d.Path = first.Path
	} else if info, statErr := os.Lstat(d.Path); statErr != nil || !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is a link or no plain file, so add the rule by hand", d.Path)
	} else {
		d.before, err = configfile.ReadWithin(filepath.Dir(d.Path), d.Path)
	}
	if err != nil {
		return nil, err
	}
	other := map[*policy.Key]*policy.Key{policy.KeyEgressAllow: policy.KeyEgressDeny, policy.KeyEgressDeny: policy.KeyEgressAllow}[key]
	source := policy.Source{Layer: policy.ProjectLayer, Place: d.Path}
	was, err := policy.Parse(source, d.before)
	if err != nil {
		return nil, err
	}
	add := editOf(key)
	add.Add = slices.DeleteFunc(slices.Clone(values), func(value string) bool { return was.Has(key, value) })
	remove := editOf(other)
	remove.Remove = func(item string) bool {
		ss, err := policy.Setting{Key: other}.With(item)
		return err == nil && len(ss) == 1 && slices.Contains(values, ss[0].Value)
	}
	if d.after, err = add.Apply(d.Path, d.before); err == nil {
		d.after, err = remove.Apply(d.Path, d.after)
	}
	// The result must say what the file did, and the rules.
	now, parseErr := policy.Parse(source, d.after)
	rest := func(ss policy.Settings) (texts []string) {
		for _, s := range ss.Where(func(s policy.Setting) bool {
			return s.Key != key && s.Key != other || !slices.Contains(values, s.Value)
		}) {
			texts = append(texts, s.String()+s.Value)
		}
		return texts
	}
	lacks := func(value string) bool {
		return !now.Has(key, value) || key == policy.KeyEgressAllow && now.Has(other, value)
	}
	if errors.Join(err, parseErr) != nil || !slices.Equal(rest(was), rest(now)) || slices.ContainsFunc(values, lacks) {
		return nil, fmt.Errorf("%s is written in a way that cannot be edited safely; change %s by hand", d.Path, key.Path)
	}
	return d, nil
}

func editOf(key *policy.Key) listedit.Edit {
	table, name, _ := strings.Cut(key.Path, ".")
	return listedit.Edit{Table: table, Key: name}
}

// Save writes the file, and approves what that changes about rules, which are those that the
// values stand for. It reports whether anything else waits for approval, and then approves nothing.
func (d *Draft) Save(ctx context.Context, rules []policy.Rule) (waiting bool, err error) {
	if err := d.write(); err != nil {
		return false, err
	}
	r := d.stack.Request
	r.Flags = nil
	now, err := Load(ctx, r)
	if err != nil {
		return false, err
	}
	var saved policy.Settings
	for _, value := range d.values {
		saved = append(saved, policy.Setting{Key: d.key, Value: value})
	}
	// The user has not asked for what the project's files add to a group.
	if saved, err = now.ownGroups.Expand(saved); err != nil {
		return false, err
	}
	asked := map[string]bool{}
	for _, s := range saved.Of(policy.KeyEgressAllow) {
		asked[approval.Grant(s).ID] = true
	}
	for _, rule := range rules {
		asked[approval.Restriction(policy.Setting{Key: policy.KeyEgressDeny, Value: rule.String()}).ID] = true
	}
	// An agent can have edited the files too.
	for _, change := range now.Changes {
		if slices.ContainsFunc(slices.Concat(change.Gained, change.Lost), func(item approval.Item) bool { return !asked[item.ID] }) {
			return true, nil
		}
	}
	return false, now.Accept()
}

// write replaces the file in one step, and keeps its owner and mode. A new one gets its directory's owner.
func (d *Draft) write() error {
	dir, err := os.OpenRoot(filepath.Dir(d.Path))
	if err != nil {
		return err
	}
	defer dir.Close()
	name, mode := filepath.Base(d.Path), fs.FileMode(0o644)
	info, err := dir.Lstat(name)
	if err == nil {
		mode = info.Mode().Perm()
	} else if info, err = dir.Stat("."); err != nil {
		return err
	}
	if now, _ := configfile.ReadWithin(filepath.Dir(d.Path), d.Path); !bytes.Equal(now, d.before) {
		return fmt.Errorf("%s has just been changed by something else; try again", d.Path)
	}
	file, err := atomicfile.CreateIn(dir, name, mode)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	_ = file.Chown(int(owner.Uid), int(owner.Gid)) // it matters under sudo, and works there
	return file.CommitData(d.after)
}
