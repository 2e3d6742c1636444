"""What distillation adds to fine-tuning: teachers, the texts that they label, and the student."""
