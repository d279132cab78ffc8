package program

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// A Monitor serves a daemon's /metrics and /healthz.
type Monitor struct {
	server  *http.Server
	watched atomic.Pointer[watched]
}

type watched struct {
	collect func(chan<- prometheus.Metric)
	health  func() error
}

// StartMonitor listens at an address. With none it serves nothing.
func StartMonitor(addr string, profiles bool) (*Monitor, error) {
	mux := http.NewServeMux()
	m := &Monitor{server: &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}}
	m.Watch(func(chan<- prometheus.Metric) {}, func() error { return errors.New("starting") })
	if addr == "" {
		return m, nil
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := m.watched.Load().health(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
	if profiles {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	}
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("[metrics] listen: %w", err)
	}
	go m.server.Serve(ln) //nolint:errcheck // it ends with Close
	return m, nil
}

// Watch sets where the answers come from.
func (m *Monitor) Watch(collect func(chan<- prometheus.Metric), health func() error) {
	m.watched.Store(&watched{collect, health})
}

// Close stops serving.
func (m *Monitor) Close() { m.server.Close() }

// Describe implements prometheus.Collector, as one whose metrics come and go.
func (m *Monitor) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m *Monitor) Collect(out chan<- prometheus.Metric) { m.watched.Load().collect(out) }
