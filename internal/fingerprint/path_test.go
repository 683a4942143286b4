package fingerprint

import "testing"

func TestSecretsInAPathAreToldFromNames(t *testing.T) {
	for _, name := range []string{
		"orders", "1000", "v1alpha1", "oauth2", "GetUserByID", "BatchGetDocuments", "google.cloud.v1beta1.Stock",
		"terms-and-conditions-of-sale", "internationalization", "index.html", "рекомендации",
	} {
		if SecretInPath(name) {
			t.Errorf("%q is hidden", name)
		}
	}
	for _, secret := range []string{
		"T0k3nT0k3nT0k3nT0k3n", "xQzKfPmWbTnRvYcJdLsHgAeU", "qzkfpmwbtnrvycjdlshgaeuo", "Xk3p9Qa2", "9f86d081",
		"378282246310005", "ann@example.com", "ann%40example.com", "cart;jsessionid=abc",
		"123e4567-e89b-12d3-a456-426614174000",
	} {
		if !SecretInPath(secret) {
			t.Errorf("%q is shown", secret)
		}
	}
}
