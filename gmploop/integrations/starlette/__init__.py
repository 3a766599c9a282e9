"""What gmploop knows of Starlette and FastAPI, under uvicorn. Their connections stay home."""
