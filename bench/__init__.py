"""Speed and quality compared with other libraries. Run each as `python -m bench.<name>`."""
