package main

import (
	"fmt"
	"io"
	"net"
)

// unixCrowd connects more clients than a sandbox may have at once, and then lets each ask in turn.
func unixCrowd(path string) error {
	var clients []*net.UnixConn
	for range 300 {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		if err != nil {
			return err
		}
		clients = append(clients, conn)
	}
	answers := 0
	for _, conn := range clients {
		fmt.Fprintln(conn)
		if answer, err := io.ReadAll(conn); err == nil && len(answer) > 0 {
			answers++
		}
		conn.Close()
	}
	_, err := fmt.Println(answers, "answers")
	return err
}
