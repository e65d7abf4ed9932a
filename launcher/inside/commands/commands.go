// Package commands is the program that package inside describes.
package commands

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/inside/sshd"
	"github.com/agentvm/agentvm/launcher/inside/tree"
)

type command struct {
	leastArgs int
	run       func(args []string) error
}

var commands = map[string]command{
	inside.Init:       {0, waitAndReap},
	inside.Missing:    {0, printMissing},
	inside.Furnish:    {0, furnish},
	inside.Connect:    {1, connect},
	inside.SSH:        {0, func([]string) error { return sshd.Serve(os.Stdin, os.Stdout) }},
	inside.Credential: {1, giveCredential},
	inside.GitSSH:     {0, runSSH},
	inside.GitFilter:  {3, standInForFilter},
	inside.Pack:       {1, withJSON(func(s tree.Selection) error { return s.Pack(os.Stdout) })},
	inside.Unpack:     {1, withJSON(func(t tree.Target) error { return t.Unpack(os.Stdin) })},
	inside.As:         {3, runAs},
	inside.Shell:      {0, func([]string) error { return unix.Exec(sshd.Shell(), []string{sshd.Shell()}, os.Environ()) }},
	inside.Docker:     {0, startDocker},
	trustHook:         {1, withJSON(runTrustHook)},
	serveStore:        {0, runStoreServer},
}

// Main runs the command that the arguments name.
func Main() {
	err := errors.New("this program is for agentvm's own use in a sandbox")
	if filepath.Base(os.Args[0]) == runcName {
		err = wrapRunc(os.Args[1:])
	} else if len(os.Args) > 1 {
		if c, ok := commands[os.Args[1]]; ok && len(os.Args[2:]) >= c.leastArgs {
			err = c.run(os.Args[2:])
		}
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withJSON[T any](run func(T) error) func([]string) error {
	return func(args []string) error {
		var value T
		if err := json.Unmarshal([]byte(args[0]), &value); err != nil {
			return err
		}
		return run(value)
	}
}

func waitAndReap([]string) error {
	signal.Ignore(unix.SIGCHLD)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM)
	trustInHome()
	<-stop
	return nil
}

func printMissing(programs []string) error {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			fmt.Println(program)
		}
	}
	return nil
}

// connect tries both loopbacks, since a server that listens on "localhost" may have taken either.
func connect(args []string) error {
	conn, err := sshd.Dial("localhost", args[0])
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin) // any end is the end of the input
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_, err = io.Copy(os.Stdout, conn)
	return err
}
