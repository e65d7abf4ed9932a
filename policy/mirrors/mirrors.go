// Package mirrors finds the hosts from which the user's package tools fetch, for
// the egress groups @npm, @go, @pip, @cargo and @apt. Each tool is asked, even for
// its default, so a company's mirror is found as the public registry is.
package mirrors

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/hosttool"
)

// finders return URLs.
var finders = map[string]func(context.Context, hosttool.Runner) ([]string, error){
	"npm": npm, "go": goModules, "pip": pip, "cargo": cargo, "apt": apt,
}

// Rules returns the egress rules of one of [policy.PackageGroups].
func Rules(ctx context.Context, tools hosttool.Runner, group string) ([]string, error) {
	urls, err := finders[group](ctx, tools)
	var rules []string
	for _, address := range urls {
		if rule, ok := ruleFor(address); ok {
			rules = append(rules, rule)
		}
	}
	if err == nil && len(rules) == 0 {
		err = errors.New("its settings name no host")
	}
	if err != nil {
		return nil, fmt.Errorf("@%s cannot be resolved: %w; list its hosts as groups.%[1]s in your own config", group, err)
	}
	slices.Sort(rules)
	return slices.Compact(rules), nil
}

var schemePorts = map[string]string{"https": "443", "http": "80", "ssh": "22", "git": "9418"}

// ruleFor keeps the host and port, and never a password. A local path has neither.
func ruleFor(address string) (string, bool) {
	u, err := url.Parse(address)
	if err != nil {
		return "", false
	}
	port := schemePorts[u.Scheme[strings.LastIndex(u.Scheme, "+")+1:]]
	rule, err := policy.ParseRule(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	return rule.String(), err == nil && port != "" && !strings.HasPrefix(u.Hostname(), ".") && !strings.Contains(u.Host, "*")
}

func npm(ctx context.Context, tools hosttool.Runner) ([]string, error) {
	output, err := tools.Output(ctx, nil, "npm", "config", "list", "--json", "--no-update-notifier", "--logs-max=0")
	if err != nil {
		return nil, err
	}
	var config map[string]json.RawMessage
	if err := json.Unmarshal(output, &config); err != nil {
		return nil, err
	}
	if config["registry"] == nil {
		return nil, errors.New("npm hides its registry, as it does when the URL holds a password")
	}
	var urls []string
	for key, value := range config {
		var address string
		if (key == "registry" || strings.HasSuffix(key, ":registry")) && json.Unmarshal(value, &address) == nil {
			urls = append(urls, address)
		}
	}
	return urls, nil
}

func goModules(ctx context.Context, tools hosttool.Runner) ([]string, error) {
	output, err := tools.Output(ctx, nil, "env", "GOTOOLCHAIN=local", "go", "env", "-json", "GOPROXY", "GOSUMDB")
	if err != nil {
		return nil, err
	}
	var config struct{ GOPROXY, GOSUMDB string }
	if err := json.Unmarshal(output, &config); err != nil {
		return nil, err
	}
	servers := strings.FieldsFunc(config.GOPROXY, func(r rune) bool { return r == ',' || r == '|' })
	// It is NAME, NAME+KEY, or that and a URL.
	if fields := strings.Fields(config.GOSUMDB); len(fields) > 0 {
		server, _, _ := strings.Cut(fields[len(fields)-1], "+")
		servers = append(servers, server)
	}
	var urls []string
	for _, server := range servers {
		switch server = strings.TrimSpace(server); {
		case strings.Contains(server, "://"):
			urls = append(urls, server)
		case server != "direct" && server != "off":
			urls = append(urls, "https://"+server)
		}
	}
	return urls, nil
}

var pipSetting = regexp.MustCompile(`(?m)^(global|install|:env:)\.(index-url|extra-index-url|find-links)=['"](.*)['"]$`)

// pipDefaults prints pip's own index, and the host that serves that index's files.
const pipDefaults = "from pip._internal.models.index import PyPI as p; print(p.simple_url, p.file_storage_domain)"

func pip(ctx context.Context, tools hosttool.Runner) ([]string, error) {
	config, err := tools.Output(ctx, nil, "python3", "-m", "pip", "config", "list")
	if err != nil {
		return nil, err
	}
	output, err := tools.Output(ctx, nil, "python3", "-c", pipDefaults)
	if err != nil {
		return nil, err
	}
	public, files, _ := strings.Cut(strings.TrimSpace(string(output)), " ")
	values := map[string]string{}
	for _, match := range pipSetting.FindAllStringSubmatch(string(config), -1) {
		values[match[1]+match[2]] = strings.ReplaceAll(match[3], `\n`, " ")
	}
	value := func(key string) string {
		return cmp.Or(values[":env:"+key], values["install"+key], values["global"+key])
	}
	urls := strings.Fields(cmp.Or(value("index-url"), public) + " " + value("extra-index-url") + " " + value("find-links"))
	if slices.ContainsFunc(urls, func(address string) bool { return strings.HasPrefix(address, public) }) {
		urls = append(urls, "https://"+files)
	}
	return urls, nil
}

func apt(ctx context.Context, tools hosttool.Runner) ([]string, error) {
	output, err := tools.Output(ctx, nil, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
	if err != nil {
		return nil, err
	}
	urls := strings.Fields(string(output))
	for _, address := range urls {
		if path, ok := strings.CutPrefix(address, "mirror+file:"); ok {
			list, err := os.ReadFile(strings.TrimSuffix(path, "/"))
			if err != nil {
				return nil, err
			}
			for line := range strings.Lines(string(list)) {
				mirror, _, _ := strings.Cut(line, "\t")
				urls = append(urls, strings.TrimSpace(mirror))
			}
		}
	}
	return urls, nil
}

// NPMRegistry returns the address of the user's, without any password, and the rule that allows it. Both are empty if npm does not say.
func NPMRegistry(ctx context.Context, tools hosttool.Runner) (address, rule string) {
	output, _ := tools.Output(ctx, nil, "npm", "config", "get", "registry", "--no-update-notifier", "--logs-max=0") // it may not be installed
	u, err := url.Parse(strings.TrimSpace(string(output)))
	if err != nil {
		return "", ""
	}
	u.User = nil
	if rule, ok := ruleFor(u.String()); ok {
		return u.String(), rule
	}
	return "", ""
}
