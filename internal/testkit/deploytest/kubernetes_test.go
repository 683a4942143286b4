package deploytest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// An object has the fields of a ConfigMap, a Deployment or a Service that the tests act on.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Selector yaml.Node
		Ports    []struct {
			TargetPort string `yaml:"targetPort"`
		}
		Template struct {
			Metadata struct{ Labels map[string]string }
			Spec     struct {
				Containers []podContainer
				Volumes    []struct {
					Name      string
					ConfigMap struct{ Name string } `yaml:"configMap"`
				}
			}
		}
	}
}

type podContainer struct {
	Name string
	Args []string
	Env  []struct {
		Name      string
		ValueFrom struct {
			Secret struct {
				Key      string
				Optional bool
			} `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
	Ports []struct {
		Name   string
		Number int `yaml:"containerPort"`
	}
	Readiness probe `yaml:"readinessProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Mounts    []struct {
		Name    string
		Path    string `yaml:"mountPath"`
		SubPath string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
}

type probe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

func (c podContainer) port(t *testing.T, name string) int {
	t.Helper()
	for _, p := range c.Ports {
		if p.Name == name {
			return p.Number
		}
	}
	t.Fatalf("the container has no port named %q", name)
	return 0
}

// environment gives a value to each variable that is not optional.
func (c podContainer) environment(t *testing.T) (env []string) {
	t.Helper()
	for _, variable := range c.Env {
		switch secret := variable.ValueFrom.Secret; {
		case secret.Optional:
		case secret.Key == "redis":
			env = append(env, variable.Name+"="+redistest.Start(t).URL()+"?timeout=10s") // a busy machine is no outage
		case secret.Key == "token":
			env = append(env, variable.Name+"=secret")
		default:
			env = append(env, variable.Name+"=pod-1")
		}
	}
	return env
}

// A manifest is what one file says of Fusebox's container.
type manifest struct {
	podContainer
	rules       string
	servicePort int
}

func readManifest(t *testing.T, name string) (m manifest) {
	t.Helper()
	byKind := map[string]object{}
	for decoder := yaml.NewDecoder(strings.NewReader(read(t, deploy+"kubernetes/"+name))); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			break
		}
		webtest.Must(t, err)
		byKind[o.Kind] = o
	}
	pod, service, configMap := byKind["Deployment"].Spec.Template, byKind["Service"].Spec, byKind["ConfigMap"]
	m.podContainer = pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c podContainer) bool { return c.Name == "fusebox" })]
	m.servicePort = m.port(t, service.Ports[0].TargetPort)

	var selector map[string]string
	if webtest.Must(t, service.Selector.Decode(&selector)); !maps.Equal(selector, pod.Metadata.Labels) {
		t.Errorf("the Service selects %v, and the pods have %v", selector, pod.Metadata.Labels)
	}
	for _, mount := range m.Mounts {
		for _, volume := range pod.Spec.Volumes {
			if mount.Name == volume.Name && mount.Path == rulesDir && mount.SubPath == "" && volume.ConfigMap.Name == configMap.Metadata.Name {
				m.rules = configMap.Data["fusebox.yaml"]
			}
		}
	}
	if m.rules == "" {
		t.Fatalf("the ConfigMap is not mounted whole at %s", rulesDir)
	}
	return m
}

// publish writes a ConfigMap's volume as kubelet does: the file is a link into ..data,
// which is a link to a folder for each version, and is replaced by a rename.
func publish(t *testing.T, dir, rules string) {
	t.Helper()
	data := filepath.Join(dir, "..data")
	old, _ := os.Readlink(data)
	version, err := os.MkdirTemp(dir, "..version")
	webtest.Must(t, err)
	webtest.Must(t, os.Chmod(version, 0o755))
	write(t, filepath.Join(version, "fusebox.yaml"), rules)
	write(t, filepath.Join(version, "tokens"), fmt.Sprintf("- {name: prometheus, role: viewer, sha256: %x}", sha256.Sum256([]byte("viewer"))))
	webtest.Must(t, os.Symlink(filepath.Base(version), data+"_tmp"))
	webtest.Must(t, os.Rename(data+"_tmp", data))
	if old == "" {
		webtest.Must(t, os.Symlink("..data/fusebox.yaml", filepath.Join(dir, "fusebox.yaml")))
		webtest.Must(t, os.Symlink("..data/tokens", filepath.Join(dir, "tokens")))
	} else {
		webtest.Must(t, os.RemoveAll(filepath.Join(dir, old)))
	}
}

func TestTheManifestsRulesPassAStrictCheck(t *testing.T) {
	parallel(t)
	c := newContainer(t)
	for _, file := range []string{"sidecar.yaml", "decide.yaml"} {
		publish(t, c.rules, readManifest(t, file).rules)
		c.want("is valid", "fusebox", "check", "--strict", rulesDir+"/fusebox.yaml")
	}
}

func TestAPodServesReloadsAndDrains(t *testing.T) {
	parallel(t)
	for file, path := range map[string]string{"sidecar.yaml": "/", "decide.yaml": "/auth"} {
		t.Run(file, func(t *testing.T) {
			parallel(t)
			m := readManifest(t, file)
			c := newContainer(t, m.environment(t)...)
			rules := c.move(m.rules)
			publish(t, c.rules, rules)

			p := c.serve(slices.Concat(c.image.entrypoint, m.Args))
			check := func(p probe) webtest.Result { return c.get(m.port(t, p.Get.Port), p.Get.Path) }
			request := func() webtest.Result {
				return c.get(m.servicePort, path, "X-Forwarded-Method: GET", "X-Forwarded-Host: shop.example", "X-Forwarded-Uri: /", "X-Forwarded-For: 203.0.113.7")
			}
			check(m.Readiness).Want(t, http.StatusOK, "ok")
			check(m.Liveness).Want(t, http.StatusOK, "ok")
			request().Want(t, http.StatusOK, "")
			c.get(8081, "/metrics").Want(t, http.StatusUnauthorized, "")
			c.get(8081, "/metrics", "Authorization: Bearer viewer").Want(t, http.StatusOK, `fusebox_limit_admitted_total{limit="per-client"} 1`)
			c.want("Instance pod-1", "fusebox", "status")

			publish(t, c.rules, strings.Replace(rules, "rate: 100/s", "rate: 1/h", 1))
			webtest.Eventually(t, "the lower rate applies", func() bool {
				return strings.Contains(c.get(8081, "/metrics", "Authorization: Bearer secret").Text, `fusebox_limit_rate{limit="per-client"} 0.000277`)
			})
			webtest.Eventually(t, "a request is over it", func() bool { return request().StatusCode == http.StatusTooManyRequests })

			publish(t, c.rules, "limts: {}")
			webtest.Eventually(t, "the bad file is refused", func() bool { return strings.Contains(p.log(), "limts") })
			request().Want(t, http.StatusTooManyRequests, "")
			check(m.Readiness).Want(t, http.StatusOK, "ok")

			p.signal(t, syscall.SIGTERM)
			webtest.Eventually(t, "it is not ready", func() bool { return check(m.Readiness).StatusCode == http.StatusServiceUnavailable })
			time.Sleep(100 * time.Millisecond) // without a drain, the listener would close meanwhile
			request().Want(t, http.StatusTooManyRequests, "")
			webtest.Must(t, p.wait())
		})
	}
}
