//go:build manpages

package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"
)

// With this tag the program only writes its man pages, into the directory that
// it is given. That keeps the generator out of what is shipped.
func init() {
	root := rootCommand()
	root.DisableAutoGenTag = true
	root.InitDefaultCompletionCmd()
	if err := doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "agentvm", Manual: "agentvm"}, os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}
