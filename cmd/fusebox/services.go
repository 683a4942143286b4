package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/decide"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/proxy"
)

// services are what serve runs: the proxy, the decision service, or both. One that is not run is nil.
type services struct {
	box                           *fusebox.Box
	proxy                         *proxy.Proxy
	decide                        *decide.Server
	proxyListener, decideListener net.Listener
	// addresses say where they listen, for the log.
	addresses []slog.Attr
	// file is the rules file in force.
	file atomic.Pointer[config.File]
}

func hasProxy(file config.File) bool { return file.Proxy != nil && len(file.Proxy.Routes) > 0 }

// openServices opens the listeners of the services that the file describes, for a Box that has its rules.
func openServices(ctx context.Context, box *fusebox.Box, file config.File, opts proxy.Options) (s *services, err error) {
	s = &services{box: box}
	s.file.Store(&file)
	if hasProxy(file) {
		if s.proxy, err = proxy.New(box, *file.Proxy, opts); err != nil {
			return nil, err
		}
		if s.proxyListener, err = s.proxy.Listen(ctx); err != nil {
			return nil, fmt.Errorf("proxy.listen: %w", err)
		}
		scheme := "http://"
		if file.Proxy.TLS != nil {
			scheme = "https://"
		}
		s.addresses = append(s.addresses, slog.String("proxy", scheme+s.proxyListener.Addr().String()))
	}
	if file.Decide != nil {
		if s.decide, err = decide.New(box, *file.Decide, opts.Logger, opts.AccessLog); err != nil {
			return nil, err
		}
		if s.decideListener, err = s.decide.Listen(ctx); err != nil {
			return nil, fmt.Errorf("decide.listen: %w", err)
		}
		s.addresses = append(s.addresses, slog.String("decide", "http://"+s.decideListener.Addr().String()))
	}
	return s, nil
}

// reload applies a file to the Box and every service, or to none.
func (s *services) reload(file config.File) (err error) {
	activateDecide := func() {}
	switch {
	case hasProxy(file) != (s.proxy != nil):
		return problem.List{{Path: problem.Path{"proxy"}, Message: "starting or stopping the proxy needs a restart"}}
	case (file.Decide != nil) != (s.decide != nil):
		return problem.List{{Path: problem.Path{"decide"}, Message: "adding or removing this section needs a restart"}}
	case s.decide != nil:
		if activateDecide, err = s.decide.Prepare(file.Rules, *file.Decide); err != nil {
			return err
		}
	}
	if s.proxy != nil {
		err = s.proxy.Reload(file.Rules, *file.Proxy)
	} else {
		err = s.box.Apply(file.Rules)
	}
	if err == nil {
		activateDecide()
		s.file.Store(&file)
	}
	return err
}

// sections returns the proxy and decide sections in force, without secrets.
func (s *services) sections() string { return s.file.Load().Sections() }

// serve runs until serving ends or a service fails. Health checks fail as soon as healthy ends.
func (s *services) serve(healthy, serving context.Context) error {
	serving, stop := context.WithCancel(serving)
	defer stop()
	var running sync.WaitGroup
	var proxyErr, decideErr error
	if s.proxy != nil {
		running.Go(func() {
			defer stop()
			proxyErr = s.proxy.Serve(serving, s.proxyListener)
		})
	}
	if s.decide != nil {
		defer context.AfterFunc(healthy, s.decide.Drain)()
		running.Go(func() {
			defer stop()
			decideErr = s.decide.Serve(serving, s.decideListener)
		})
	}
	running.Wait()
	return errors.Join(proxyErr, decideErr)
}
