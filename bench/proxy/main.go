// Command proxy measures fusebox serve beside Traefik, nginx and a bare httputil.ReverseProxy, all in front
// of one upstream that it starts, and fusehttp's middleware beside its peers. See workloads for what it sends.
//
// Fusebox and Traefik each have a limit by client address and a circuit breaker, and nginx has a limit.
// A limit is far above the load or else spent, so a run in which the responses differ is an error.
package main

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

type bench struct {
	fusebox, traefik, nginx, wrk, h2load string
	duration                             time.Duration
	rounds, connections, cores           int
	only                                 string
	without                              []string

	dir   string
	roots *x509.CertPool
	work  workload // that is under way
	// replicas are the addresses of the upstream, and upstreams those in the workload under way.
	replicas, upstreams []string
}

type result struct {
	perSecond float64
	p99       time.Duration
}

func main() {
	var b bench
	flag.StringVar(&b.fusebox, "fusebox", "", "the fusebox `program` (default: built from this tree)")
	flag.StringVar(&b.traefik, "traefik", "traefik", "the Traefik 3 `program`; empty leaves it out")
	flag.StringVar(&b.nginx, "nginx", "nginx", "the nginx `program`")
	flag.StringVar(&b.wrk, "wrk", "wrk", "the wrk `program`")
	flag.DurationVar(&b.duration, "duration", time.Second, "the length of each run, in whole seconds")
	flag.IntVar(&b.rounds, "rounds", 9, "runs of each proxy, taken in turn")
	flag.IntVar(&b.connections, "connections", 64, "wrk's connections")
	flag.IntVar(&b.cores, "cores", 0, "give each proxy this many (default: 1, then 2)")
	flag.StringVar(&b.h2load, "h2load", "h2load", "the h2load `program`, for HTTP/2")
	flag.StringVar(&b.only, "only", "", "run one `workload`: "+strings.Join(workloadNames(), ", "))
	flag.Func("without", "leave out the peers whose name has this `text`; may be repeated", func(text string) error {
		b.without = append(b.without, text)
		return nil
	})
	brief := flag.Bool("brief", false, "make one run of 1s on one core, to see that it works")
	serve := flag.String("serve", "", "be the Go server of this `name`; the benchmark does that itself")
	flag.Parse()
	if *brief {
		b.rounds = 1
		b.duration = time.Second
		b.cores = 1
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var err error
	if *serve != "" {
		err = b.serve(ctx, *serve, flag.Args())
	} else {
		err = b.run(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context) (err error) {
	if b.rounds < 1 || b.duration < time.Second {
		return errors.New("it takes at least one round of at least 1s")
	}
	if b.only != "" && !slices.Contains(workloadNames(), b.only) {
		return errors.New("-only takes one of " + strings.Join(workloadNames(), ", "))
	}
	if _, err := exec.LookPath(b.traefik); err != nil && b.traefik != "" {
		return fmt.Errorf("%w; give its path with -traefik, or leave it out with -traefik=", err)
	}
	if b.dir, err = os.MkdirTemp("", "fusebox-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.fusebox == "" {
		b.fusebox = filepath.Join(b.dir, "fusebox")
		build := exec.CommandContext(ctx, "go", "build", "-o", b.fusebox, "./cmd/fusebox")
		build.Dir, build.Stderr = "..", os.Stderr
		if err := build.Run(); err != nil {
			return fmt.Errorf("building fusebox (run this from bench/, or give -fusebox): %w", err)
		}
	}
	if b.replicas, err = freeAddresses(poolSize); err != nil {
		return err
	}
	upstream, err := b.start(ctx, b.nginxUpstream, 1)
	if err != nil {
		return err
	}
	defer upstream.stop()
	grpcUpstream, err := serveGRPC(ctx)
	if err != nil {
		return err
	}
	if err := b.writeHTTP2Files(); err != nil {
		return err
	}

	fmt.Printf("%s/%s, %d CPUs shared with wrk and the upstream; %d connections; medians of %d runs of %v\n",
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), b.connections, b.rounds, b.duration)
	cores := []int{1, 2}
	if b.cores > 0 {
		cores = []int{b.cores}
	}
	for _, w := range workloads() {
		if b.only != "" && b.only != w.name {
			continue
		}
		b.work = w
		switch {
		case w.protocol == grpcOverH2C:
			b.upstreams = []string{grpcUpstream}
		case w.pool:
			b.upstreams = b.replicas
		default:
			b.upstreams = b.replicas[:1]
		}
		if err := os.WriteFile(b.file("script.lua"), []byte(w.script), 0o600); err != nil {
			return err
		}
		for _, n := range cores {
			if err := b.compare(ctx, w.name, n); err != nil {
				return err
			}
		}
	}
	return nil
}

// compare takes the proxies in turn, so that a busy moment does not fall on one alone.
func (b *bench) compare(ctx context.Context, workload string, cores int) error {
	contenders := slices.DeleteFunc(b.contenders(), func(c contender) bool {
		return slices.ContainsFunc(b.without, func(text string) bool { return strings.Contains(c.name, text) })
	})
	rates, tails := make([][]float64, len(contenders)), make([][]time.Duration, len(contenders))
	addresses := make([]string, len(contenders))
	for i, c := range contenders {
		server, err := b.start(ctx, c.launch, cores)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		defer server.stop()
		addresses[i] = server.addr
		if _, err := b.load(ctx, server.addr, time.Second); err != nil { // fills the pools
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	for range b.rounds {
		for i, c := range contenders {
			r, err := b.load(ctx, addresses[i], b.duration)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			rates[i], tails[i] = append(rates[i], r.perSecond), append(tails[i], r.p99)
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\n%s, %d core(s)\trequests/s\trange\tp99\tfusebox ÷ this\n", workload, cores)
	for i, c := range contenders {
		p99 := "-"
		if tail := median(tails[i]); tail > 0 {
			p99 = tail.String()
		}
		fmt.Fprintf(table, "%s\t%.0f\t%.0f–%.0f\t%v\t%.2f\n", c.name,
			median(rates[i]), slices.Min(rates[i]), slices.Max(rates[i]), p99, medianRatio(rates[0], rates[i]))
	}
	return table.Flush()
}

// medianRatio compares the runs round by round, which cancels most of what a shared host does to both.
func medianRatio(ours, theirs []float64) float64 {
	ratios := make([]float64, len(ours))
	for round := range ours {
		ratios[round] = ours[round] / theirs[round]
	}
	return median(ratios)
}

func median[T float64 | time.Duration](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (b *bench) load(ctx context.Context, addr string, d time.Duration) (r result, err error) {
	if b.work.protocol != http1 {
		return b.loadHTTP2(ctx, addr, d)
	}
	args := []string{"--latency", "--threads", "1", "--connections", strconv.Itoa(b.connections), "--duration", strconv.Itoa(int(d.Seconds()))}
	if b.work.script != "" {
		args = append(args, "--script", b.file("script.lua"))
	}
	out, err := exec.CommandContext(ctx, b.wrk, append(args, b.work.url(addr))...).CombinedOutput()
	if err != nil {
		return r, fmt.Errorf("wrk: %w\n%s", err, out)
	}
	figures := regexp.MustCompile(`(?s) 99%\s+(\S+).*Requests/sec:\s+(\S+)`).FindSubmatch(out)
	if figures == nil || !b.answeredWell(out) {
		return r, fmt.Errorf("not every request was answered well:\n%s", out)
	}
	if r.p99, err = time.ParseDuration(string(figures[1])); err == nil {
		r.perSecond, err = strconv.ParseFloat(string(figures[2]), 64)
	}
	return r, err
}

// answeredWell reports whether wrk's output shows every request admitted, or every one rejected if that is the work.
func (b *bench) answeredWell(out []byte) bool {
	count := func(pattern string) (n int) {
		if m := regexp.MustCompile(pattern).FindSubmatch(out); m != nil {
			n, _ = strconv.Atoi(string(m[1])) // it is digits
		}
		return n
	}
	rejected := count(`Non-2xx or 3xx responses: (\d+)`)
	switch {
	case bytes.Contains(out, []byte("Socket errors")):
		return false
	case b.work.reject: // nginx's lowest rate is one a minute
		return count(`(\d+) requests in`)-rejected <= 1+int(b.duration.Minutes())
	}
	return rejected == 0
}
