// Command hello is the smallest app that mcp can serve: it listens on $PORT.
package main

import (
	"cmp"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintf(w, "Hello from mcp, %s. You asked for %s.\n", r.Header.Get("X-Forwarded-For"), r.Host)
	})
	// A container must listen on every address; a plain process should keep to loopback.
	server := &http.Server{Addr: os.Getenv("HOST") + ":" + cmp.Or(os.Getenv("PORT"), "8080"), ReadHeaderTimeout: 10 * time.Second}
	log.Println("listening on", server.Addr)
	log.Fatal(server.ListenAndServe())
}
