"""One damped Gauss-Newton loop and its three problems. They know residuals, not families."""
