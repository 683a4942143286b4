// Command service is a web service that guards its requests, and its calls to an inventory.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fuseapp"
	"github.com/fusebox/fusebox/fusehttp"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	app, err := fuseapp.Start(ctx, "fusebox.yaml")
	if err != nil {
		return err
	}
	defer app.Close()

	handler := shop(app.Box, "http://127.0.0.1:9000/")
	server := &http.Server{Addr: "127.0.0.1:8080", Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}

func shop(box *fusebox.Box, inventoryURL string) http.Handler {
	client := &http.Client{Transport: fusehttp.Transport(box.Guard("inventory"), nil)}
	inStock := func(ctx context.Context) bool {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, inventoryURL, nil)
		if err != nil {
			return false
		}
		res, err := client.Do(req) // fails at once while the breaker is open
		if err != nil {
			return false
		}
		defer res.Body.Close()
		return res.StatusCode == http.StatusOK
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /stock", func(w http.ResponseWriter, r *http.Request) {
		if inStock(r.Context()) {
			fmt.Fprintln(w, "in stock")
		} else {
			fmt.Fprintln(w, "ask us about stock") // the fallback
		}
	})
	return fusehttp.Middleware(box.Guard("api"), nil)(mux)
}
