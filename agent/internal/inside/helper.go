package inside

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/metacircular/mcp/agent/internal/sockets"
)

const (
	// The helper is this very program. It is given as its own standard input, since podman passes on
	// no other files, and may hide the folder that it is in.
	helperProgram = "/proc/self/fd/0"
	helperFlag    = "--send-listeners"
	helperTimeout = time.Minute
)

// Any program that can start the helper can also be it, whatever its main does.
func init() {
	if len(os.Args) < 2 || os.Args[0] != helperProgram || os.Args[1] != helperFlag {
		return
	}
	for _, port := range os.Args[2:] {
		if err := sendListener(port); err != nil && !errors.Is(err, syscall.EADDRINUSE) {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(0)
}

// sendListener writes one message to the standard output: the port, with its socket attached.
func sendListener(port string) error {
	ln, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return err
	}
	defer ln.Close()
	file, err := ln.(*net.TCPListener).File()
	if err != nil {
		return err
	}
	defer file.Close()
	return syscall.Sendmsg(syscall.Stdout, []byte(port), syscall.UnixRights(int(file.Fd())), nil, 0)
}

// runHelper passes take a listening socket for each of the ports that is free in the namespace.
func runHelper(ctx context.Context, enter []string, ports []int, take func(port int, socket *os.File) error) error {
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer program.Close()
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer ours.Close()
	defer theirs.Close()

	args := append(slices.Clone(enter), helperProgram, helperFlag)
	for _, port := range ports {
		args = append(args, strconv.Itoa(port))
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = program, theirs, &stderr, time.Second
	// Else podman tells systemd that it is the agent's main process.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") })

	received := make(chan error, 1)
	go func() { received <- receive(ours, take) }()
	err = cmd.Run()
	// A daemon that podman started may have the socket too, so closing this copy would not end the messages.
	_ = syscall.Shutdown(int(theirs.Fd()), syscall.SHUT_WR)
	receiveErr := <-received
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return receiveErr
}

func socketPair() (*net.UnixConn, *os.File, error) {
	syscall.ForkLock.RLock() // so that no other child gets them
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "helper"), os.NewFile(uintptr(pair[1]), "agent")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return conn.(*net.UnixConn), theirs, nil
}

// receive reads the helper's messages until they end.
func receive(conn *net.UnixConn, take func(port int, socket *os.File) error) error {
	defer conn.Close() // after an error, the helper must not wait for room
	text, control := make([]byte, 16), make([]byte, syscall.CmsgSpace(4))
	for {
		n, controlSize, _, _, err := conn.ReadMsgUnix(text, control)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		socket, err := sockets.Attached(control[:controlSize])
		if err != nil {
			return err
		}
		if socket == nil { // podman printed something
			continue
		}
		port, _ := strconv.Atoi(string(text[:n]))
		if err := take(port, socket); err != nil {
			return err
		}
	}
}
