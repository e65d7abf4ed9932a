package world

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// RegistryHosts is the directory that sends containerd to the world's registry, whatever host an image names.
const RegistryHosts = "/etc/containerd/hosts"

// registry serves images that it builds when they are first asked for.
type registry struct {
	standIn func(repository, tag string) ImageSpec

	mu        sync.Mutex
	blobs     Blobs
	manifests map[string]ocispec.Descriptor
}

// StartRegistry serves, on loopback, what standIn says each image is.
func (w *World) StartRegistry(ctx context.Context, standIn func(repository, tag string) ImageSpec) error {
	listener, err := listen(ctx, "127.0.0.1:0")
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	go func() {
		_ = http.Serve(listener, &registry{standIn: standIn, blobs: Blobs{}, manifests: map[string]ocispec.Descriptor{}})
	}()
	dir := filepath.Join(RegistryHosts, "_default")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "hosts.toml"), []byte(`server = "http://`+listener.Addr().String()+`"`), 0o644)
}

func (r *registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reference := filepath.Base(request.URL.Path)
	d, byDigest := digest.Parse(reference)
	if repository, _, ok := strings.Cut(strings.TrimPrefix(request.URL.Path, "/v2/"), "/manifests/"); ok {
		w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
		if byDigest != nil {
			manifest, err := r.manifest(request.Context(), repository, reference)
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			d = manifest.Digest
		}
	}
	if r.blobs[d] == nil {
		http.NotFound(w, request)
		return
	}
	w.Header().Set("Docker-Content-Digest", d.String())
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(r.blobs[d]))
}

func (r *registry) manifest(ctx context.Context, repository, tag string) (ocispec.Descriptor, error) {
	manifest, ok := r.manifests[repository+":"+tag]
	if ok {
		return manifest, nil
	}
	manifest, err := r.standIn(repository, tag).Build(context.WithoutCancel(ctx), r.blobs)
	if err == nil {
		r.manifests[repository+":"+tag] = manifest
	}
	return manifest, err
}
