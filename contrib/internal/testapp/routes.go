package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

var (
	run  = rand.Text()
	sick atomic.Bool
)

func routes() *http.ServeMux {
	mux := http.NewServeMux()
	text := func(pattern string, reply func(r *http.Request) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if v, err := reply(r); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			} else {
				fmt.Fprint(w, v)
			}
		})
	}
	text("/", func(*http.Request) (any, error) { return os.Getenv("VERSION"), nil })
	text("/run", func(*http.Request) (any, error) { return run, nil })
	text("/env/{name}", func(r *http.Request) (any, error) { return os.Getenv(r.PathValue("name")), nil })
	text("/header/{name}", func(r *http.Request) (any, error) { return r.Header.Values(r.PathValue("name")), nil })
	text("/host", func(r *http.Request) (any, error) { return r.Host, nil })
	text("/client", func(r *http.Request) (any, error) {
		ip, _, err := net.SplitHostPort(r.RemoteAddr)
		return ip, err
	})
	text("/proto", func(r *http.Request) (any, error) {
		return r.Proto + " " + cmp.Or(r.TLS, new(tls.ConnectionState)).ServerName, nil
	})
	text("/self", describe)
	text("/file", func(r *http.Request) (any, error) {
		data, err := os.ReadFile(r.FormValue("path"))
		return string(data), err
	})
	text("/write", func(r *http.Request) (any, error) {
		return "", os.WriteFile(r.FormValue("path"), []byte(r.FormValue("text")), 0o644)
	})
	text("/fetch", fetch)
	text("/datagram", askByDatagram)
	text("/say", func(r *http.Request) (any, error) { return fmt.Println(r.FormValue("text")) })
	text("/hoard", func(*http.Request) (any, error) { return len(bytes.Repeat([]byte{1}, 512<<20)), nil })
	text("/sick", func(*http.Request) (any, error) { return sick.Swap(true), nil })
	text("/health", func(*http.Request) (any, error) {
		if sick.Load() {
			return nil, io.ErrNoProgress
		}
		return "ok", nil
	})
	text("/exit", func(r *http.Request) (any, error) {
		code, err := strconv.Atoi(r.FormValue("code"))
		fmt.Fprintln(os.Stderr, "told to exit")
		time.AfterFunc(50*time.Millisecond, func() { os.Exit(code) })
		return "", err
	})
	streams(mux)
	return mux
}

// mirror answers a request that has the header Mirror with the version, the target as it came, and the headers that Mirror names.
func mirror(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header["Mirror"] == nil {
			next.ServeHTTP(w, r)
			return
		}
		fmt.Fprint(w, os.Getenv("VERSION"), " ", r.RequestURI)
		for name := range strings.FieldsSeq(r.Header.Get("Mirror")) {
			fmt.Fprint(w, " ", r.Header.Values(name))
		}
	})
}

func describe(*http.Request) (any, error) {
	dir, _ := os.Getwd()
	groups, _ := os.Getgroups()
	data, err := json.Marshal(map[string]any{"Args": os.Args[1:], "Env": os.Environ(), "Dir": dir, "UID": os.Getuid(), "GID": os.Getgid(), "Groups": groups})
	return string(data), err
}

func fetch(r *http.Request) (any, error) {
	patience, _ := time.ParseDuration(cmp.Or(r.FormValue("patience"), "10s"))
	client := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	res, err := client.Get(r.FormValue("url"))
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	return string(body), err
}

// askByDatagram sends the word echo to a HOST:PORT, and returns the reply.
func askByDatagram(r *http.Request) (any, error) {
	conn, err := net.Dial("udp", r.FormValue("to"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.WriteString(conn, "echo"); err != nil {
		return nil, err
	}
	reply := make([]byte, 64)
	n, err := conn.Read(reply)
	return string(reply[:n]), err
}
