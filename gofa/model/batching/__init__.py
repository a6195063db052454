"""From samples to tokens and index plans. This runs in loader workers."""
