// agentvm-inside runs in the sandboxes of `agentvm run`, so that their images need no tools of their own for that.
package main

import "github.com/agentvm/agentvm/launcher/inside/commands"

func main() { commands.Main() }
