package image

import (
	"context"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/launcher/box"
)

// Tool is a program to layer on an image that lacks it.
type Tool struct {
	Program string
	// Script installs it, with the programs in Needs.
	Script string
	Needs  []string
	// Optional is set if a run can do without it. An image that cannot get it is then used as it is.
	Optional bool
}

// toolsDir keeps what npm installs apart from the image's own.
const toolsDir = "/opt/agentvm"

// FromNPM returns the tool that is the newest release of a package.
func FromNPM(program, name string) Tool {
	return Tool{
		Program: program, Needs: []string{"node", "npm"},
		Script: "npm install --global --prefix " + toolsDir + " --cache /tmp/npm --no-audit --no-fund --no-update-notifier --allow-scripts=" + name + " " + name + "@latest; rm -rf /tmp/npm",
	}
}

// Mise installs a project's own tools.
var Mise = FromNPM("mise", "@jdxcode/mise-linux-x64")

// Docker comes from the image's own distribution.
var Docker = Tool{Program: "dockerd", Script: `
if command -v apt-get >/dev/null; then
	apt-get update -q
	# Newer releases have the client in a package of its own.
	DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends docker.io $(apt-cache pkgnames docker-cli | grep -x docker-cli) iptables
elif command -v apk >/dev/null; then
	apk add --no-cache docker
else
	echo "the image lacks dockerd, and apt-get or apk to install it with" >&2
	exit 1
fi`}

// GitLFS comes from the image's own distribution too.
var GitLFS = Tool{Program: "git-lfs", Optional: true, Script: `
if command -v apt-get >/dev/null; then
	apt-get update -q
	DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends git-lfs
else
	apk add --no-cache git-lfs
fi`}

// With returns base with a tool.
func (b *Builder) With(ctx context.Context, base Image, t Tool) (Image, error) {
	base.Config.Env = box.Merged(base.Env(), []string{"PATH=" + toolsDir + "/bin:" + box.Getenv(base.Env(), "PATH")})
	return b.step(ctx, base, "installing "+t.Program, []string{t.Program, t.Script}, func(running *box.Box) error {
		if missing, err := running.Missing(ctx, t.Program); err != nil || len(missing) == 0 {
			return err
		}
		err := b.install(ctx, running, t)
		if err != nil && t.Optional && ctx.Err() == nil {
			logrus.Warnf("the sandbox goes without %s, which could not be installed; --rebuild tries again", t.Program)
			return nil
		}
		return err
	})
}

func (b *Builder) install(ctx context.Context, running *box.Box, t Tool) error {
	if err := running.Require(ctx, "that", append(slices.Clip(t.Needs), "sh")...); err != nil {
		return err
	}
	_, err := running.Check(ctx, box.Process{Args: []string{"sh", "-ec", t.Script}, Stdout: b.Output, Stderr: b.Output})
	if err != nil {
		return err
	}
	return running.Require(ctx, "the run", t.Program)
}
