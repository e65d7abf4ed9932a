//go:build conformance

package integration

import "testing"

// An agent's profile leaves the registries read-only, and the real tools still install from them.
func TestRealInstallsFromReadOnlyRegistries(t *testing.T) {
	d := newDeveloper(t)
	d.onDebian()
	d.configure("profile = 'claude'\nenv.npm_config_registry = 'http://packages.test/'\ngroups.apt = 'debian.packages.test:80'")
	d.write("package.json", `{"name": "app", "version": "1.0.0"}`)
	d.sh("npm install --no-fund picocolors; test -d node_modules/picocolors; apt-get update -q -o APT::Update::Error-Mode=any").ok()
	d.sh("npm publish --//packages.test/:_authToken=npm_strangers").fails("403", "blocked packages.test:80")
}
