package routers

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	echo4 "github.com/labstack/echo/v4"
	"github.com/labstack/echo/v5"
)

type middleware = func(http.Handler) http.Handler

func guardChi(router chi.Router, guard middleware) {
	router.Use(guard)
}

func guardGin(engine *gin.Engine, guard middleware) {
	engine.Use(func(c *gin.Context) {
		c.Request.Pattern = c.FullPath()
		for _, p := range c.Params {
			c.Request.SetPathValue(p.Key, p.Value)
		}
		outer, status := c.Writer, c.Writer.Status() // 404 if no route matched
		defer func() { c.Writer = outer }()
		guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.Request = r
			c.Writer = gin.CreateTestContextOnly(w, engine).Writer // gin exports no other way to wrap w
			c.Status(status)
			c.Next()
			c.Writer.WriteHeaderNow()
		})).ServeHTTP(outer, c.Request)
		c.Abort() // a rejected request goes no further
	})
}

func guardEcho(e *echo.Echo, guard middleware) {
	e.Use(echo.WrapMiddleware(guard), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			if err := next(c); err != nil {
				e.HTTPErrorHandler(c, err) // here, so that the guard sees its status
			}
			return nil
		}
	})
}

func guardEcho4(e *echo4.Echo, guard middleware) {
	e.Use(func(next echo4.HandlerFunc) echo4.HandlerFunc {
		guarded := echo4.WrapMiddleware(guard)(func(c echo4.Context) error {
			if err := next(c); err != nil {
				c.Error(err)
			}
			return nil
		})
		return func(c echo4.Context) error {
			c.Request().Pattern = c.Path()
			for _, name := range c.ParamNames() {
				c.Request().SetPathValue(name, c.Param(name))
			}
			return guarded(c)
		}
	})
}
