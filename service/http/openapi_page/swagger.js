// Without `validatorUrl: null`, Swagger UI sends the document's address to an outside validator.
SwaggerUIBundle({ url: "docs.json", dom_id: "#swagger-ui", validatorUrl: null });
