"""Independent draws: ancestral, rejection and importance sampling."""
