//go:build integration

package integration

import "testing"

func TestAStoreThatIsHardLinkedIntoTheProjectIsNotChanged(t *testing.T) {
	asEither(t, func(_ *testing.T, d *developer) {
		const describe = `cd ~/store; stat -c '%n %a %u %Y' *; cat *`
		d.onHost(`mkdir -p ~/store node_modules/p; for f in append truncate chmod touch open twin; do echo $f > ~/store/$f; touch -d 2001-01-01 ~/store/$f; ln ~/store/$f node_modules/p; done
			ln ~/store/twin node_modules/twin
			echo hook > .git/hooks/pre-commit; ln .git/hooks/pre-commit hook; echo env > .envrc; ln .envrc env`).ok()
		before := d.onHost(describe).ok().stdout
		d.sh(`echo planted > hook; chmod +x hook; echo planted >> env; cd node_modules/p
			echo more >> append; : > truncate; chmod 700 chmod; touch touch; cat append truncate; stat -c '%a %h' chmod
			exec 3< open; echo more >> open; cat <&3; [ $(stat -Lc %i /proc/self/fd/3) = $(stat -c %i open) ]
			ln twin own; echo changed > own; cat twin ../twin; stat -c %h twin`,
		).prints("append", "more", "700 1", "open", "more", "changed", "changed", "3")
		if after := d.onHost(describe).ok().stdout; after != before {
			d.t.Errorf("the store changed from\n%s\nto\n%s", before, after)
		}
		d.onHost(`cat .git/hooks/pre-commit hook .envrc node_modules/p/append; [ ! -x .git/hooks/pre-commit ]`).prints("hook", "planted", "env", "append", "more")
	})
}

func TestHardLinksOfAnEarlierSandboxMatchRunc(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		args := []string{"-v", tree(t, nil) + ":/v", "-w", "/v", busybox, "sh", "-ec"}
		nerdctl(t, runArgs(runtime, append(args, "mkdir d; echo one > a; ln a d/b")...)...).ok()
		return nerdctl(t, runArgs(runtime, append(args, `i=$(stat -c %i a); echo two >> a; chown 5 a; cat d/b; stat -c '%h %u' d/b; [ $i = $(stat -c %i a) ]`)...)...).ok()
	})
}
