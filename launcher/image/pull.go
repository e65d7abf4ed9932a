package image

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/policy/hosttool"
)

// Normalize returns a name with its registry and tag.
func Normalize(name string) (string, error) {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("%.200q is no image's name: %w", name, err)
	}
	return named.String(), nil
}

// Base returns an image, which is pulled if containerd lacks it.
func (b *Builder) Base(ctx context.Context, name string, tools hosttool.Runner) (Image, error) {
	name, err := Normalize(name)
	if err != nil {
		return Image{}, err
	}
	record, err := b.ImageService().Get(ctx, name)
	if err != nil && !errdefs.IsNotFound(err) {
		return Image{}, err
	}
	// One that the user has loaded may be in no registry.
	if have := err == nil; !have || b.Fresh && record.Labels[usedLabel] != "" {
		if err := b.pull(ctx, name, tools); err != nil && !have {
			return Image{}, err
		} else if err != nil {
			logrus.WithError(err).Warn("using the image that is here")
		}
	}
	return b.load(ctx, name)
}

func (b *Builder) pull(ctx context.Context, name string, tools hosttool.Runner) error {
	defer b.Begin("pulling " + name)()
	own, _ := os.UserConfigDir() // without one, only the system's counts
	hosts := config.ConfigureHosts(ctx, config.HostOptions{
		Credentials: func(host string) (string, string, error) { return credentials(ctx, tools, host) },
		HostDir: func(host string) (dir string, err error) {
			for _, root := range []string{own, "/etc"} {
				if dir, err = config.HostDirFromRoot(filepath.Join("/", root, "containerd/certs.d"))(host); !errdefs.IsNotFound(err) {
					break
				}
			}
			return dir, err
		},
	})
	_, err := b.Pull(ctx, name, client.WithResolver(docker.NewResolver(docker.ResolverOptions{Hosts: hosts})), client.WithPullLabels(labels()))
	if err != nil {
		return fmt.Errorf("pull %s: %w", name, err)
	}
	return nil
}

// credentials returns what `docker login` or `nerdctl login` has stored for a registry.
func credentials(ctx context.Context, tools hosttool.Runner, host string) (user, secret string, err error) {
	path := filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(os.Getenv("HOME"), ".docker")), "config.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return "", "", nil //nolint:nilerr // most users have none
	}
	var stored struct {
		Auths       map[string]struct{ Auth string }
		CredsStore  string
		CredHelpers map[string]string
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return "", "", fmt.Errorf("%s: %w", path, err)
	}
	if host == "registry-1.docker.io" {
		host = "https://index.docker.io/v1/"
	}
	if helper := cmp.Or(stored.CredHelpers[host], stored.CredsStore); helper != "" {
		var found struct{ Username, Secret string }
		// It fails for a registry that it does not know.
		if output, err := tools.Output(ctx, []byte(host), "docker-credential-"+helper, "get"); err == nil && json.Unmarshal(output, &found) == nil {
			return strings.TrimPrefix(found.Username, "<token>"), found.Secret, nil
		}
	}
	pair, err := base64.StdEncoding.DecodeString(stored.Auths[host].Auth)
	user, secret, _ = strings.Cut(string(pair), ":")
	return user, secret, err
}
